"""One level-triggered loop per pool.

A watch event only says "look again". Each pass reads what it needs afresh, so there is no cache to go stale, and a
lost event costs at most one resync interval. A pass that finds nothing to do makes a few reads and no write.
"""

import asyncio
import logging
import random
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import chain
from time import monotonic

from queueworker_operator.databases.reader import Subscription
from queueworker_operator.databases.shared import Databases
from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.kube.events import post_event
from queueworker_operator.kube.pods import remove_spent_pods
from queueworker_operator.kube.status_writer import StatusWriter
from queueworker_operator.loop.budget_keeper import BudgetKeeper
from queueworker_operator.loop.deployer import Deployer
from queueworker_operator.loop.settler import Settler
from queueworker_operator.loop.shield import Shield
from queueworker_operator.pool import Manifest, Pool, PoolKey, Problem
from queueworker_operator.readings import Figures, Reading, Unreadable
from queueworker_operator.rules.autoscaling import scaling_of
from queueworker_operator.rules.conditions import Observation, is_rolled_out, ready_condition
from queueworker_operator.rules.deaths import deaths, has_to_go
from queueworker_operator.rules.deployment import leaving_the_user_open
from queueworker_operator.rules.draining import grace_problem
from queueworker_operator.rules.status import as_shown, build_status, last_queues
from queueworker_operator.rules.target import operator_target, secret_names
from queueworker_operator.rules.validation import spec_problem
from queueworker_operator.rules.worker_database import secret_version

log = logging.getLogger(__name__)

# Secrets are not watched. So a changed Secret is noticed within 60 s, and one that was missing within 5 s.
RESYNC_INTERVAL = 60
RETRY_INTERVAL = 5
# Gathers the burst of events that a rollout makes into one pass.
PAUSE_BETWEEN_PASSES = 0.3
FIRST_READING_TIMEOUT = 2


class Controller:
    def __init__(self, key: PoolKey, kube: Kube, databases: Databases) -> None:
        self.key = key
        self.settler = Settler(key, kube, databases, on_settled=self.wake)
        self.reading: Reading | None = None
        self.status: Manifest = {}
        self.paused = False
        self.pass_began: float | None = None
        self._kube, self._databases = kube, databases
        self._deployer, self._writer = Deployer(kube, databases), StatusWriter(kube)
        self._budget = BudgetKeeper(kube)
        self._shield = Shield(kube)
        self._shown: Reading | None = None
        self._settled_at_last_review = 0
        self._woken = asyncio.Event()
        self._has_reading = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return ready_condition(self.status).get("status") == "True"

    @property
    def desired_pods(self) -> int:
        return self._deployer.replicas

    def wake(self) -> None:
        self._woken.set()

    def has_written(self, version: str) -> bool:
        return version == self._writer.written_version

    async def run(self) -> None:
        """Return once the pool no longer exists."""
        try:
            while (interval := await self._pass()) is not None:
                await asyncio.sleep(PAUSE_BETWEEN_PASSES)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), interval - PAUSE_BETWEEN_PASSES)
        finally:
            self.settler.close()
            self._databases.unsubscribe(self.key)

    async def _pass(self) -> float | None:
        """Return how long the next pass can wait, or None if there is to be none."""
        self._woken.clear()
        self.pass_began = monotonic()
        try:
            pool = await self._kube.get_pool(self.key)
            if pool is None or pool.metadata.deletion_timestamp:
                # A wake-up during that request may have been for a new pool of the same name.
                return 0 if self._woken.is_set() else None
            return await self._reconcile(pool)
        except KubeError as error:
            log.warning("Pool %s: %s; trying again", self.key, error)
        except Exception:
            log.exception("Pool %s could not be reconciled; trying again", self.key)
        finally:
            self.pass_began = None
        return RETRY_INTERVAL

    async def _reconcile(self, pool: Pool) -> float:
        if invalid := spec_problem(pool.spec):
            return await self._show_unapplied(pool, problem=invalid)
        version, problem = await self._follow_database(pool)
        try:
            if await self._kube.is_openshift():
                pool = leaving_the_user_open(pool)
            # Deploy even if a Secret is missing: the pods wait for it, and start by themselves once it exists.
            deployment, refusal = await self._deployer.deploy(pool, version, self.reading)
        except KubeError as error:
            if pool.status.get("observedGeneration") != pool.metadata.generation:  # else the status still holds
                await self._show_unapplied(pool, delay=str(error))
            raise
        pods = await self._review_pods(pool, deployment)
        await self._shield.update(pool, self.reading)

        budget_problem = await self._budget.keep(pool)
        problem = refusal or problem or budget_problem or grace_problem(pool.spec)
        if self.reading is None and not problem:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_reading.wait(), FIRST_READING_TIMEOUT)
            if self.reading is None and "conditions" in pool.status:
                return RETRY_INTERVAL  # otherwise a restarted operator would report working pools as not ready
        seen = Observation(self.desired_pods, deployment, pods, problem, self.reading, self.settler.last_oom)
        return await self._show(pool, seen)

    async def _show_unapplied(self, pool: Pool, problem: Problem | None = None, delay: str | None = None) -> float:
        deployment = await self._kube.get_deployment(self.key) or {}
        size = deployment.get("spec", {}).get("replicas", 0)
        return await self._show(pool, Observation(size, deployment, (), problem, None, self.settler.last_oom, delay))

    async def _review_pods(self, pool: Pool, deployment: Manifest) -> list[Manifest]:
        """Remove spent pods, and return the rest.

        To save requests, a steady pool's pods are listed only after a death. A Deployment that has replaced an evicted
        pod looks steady, although that pod is still there.
        """
        settled = self.settler.settled
        is_steady = is_rolled_out(deployment, self.desired_pods) and not pool.spec.paused
        if not deployment or (is_steady and settled == self._settled_at_last_review):
            return []
        pods = await self._kube.list_pods(pool)
        counting = await remove_spent_pods(self._kube, pool, pods, self.settler.has_settled)
        spent = list(filter(has_to_go, pods))
        for death in chain.from_iterable(map(deaths, spent)):  # after a takeover, the settler may not know of these
            self.settler.add(death)
        if not spent:
            self._settled_at_last_review = settled
        return counting

    async def _show(self, pool: Pool, seen: Observation) -> float:
        self.status, self.paused = build_status(pool, seen, datetime.now(UTC)), pool.spec.paused
        self._shown = self.reading
        await self._report_survived_oom(pool, seen)
        # While the database cannot be read, look again soon: the Secret may be fixed, or the fallback size be due.
        is_blind = isinstance(seen.reading, Problem) and not (self.is_ready and self._has_reading.is_set())
        # The jitter spreads out the pools that an operator's start has lined up.
        interval = RETRY_INTERVAL if seen.problem or is_blind else RESYNC_INTERVAL * random.uniform(0.7, 1)
        return min(interval, await self._writer.write(pool, self.status))

    async def _report_survived_oom(self, pool: Pool, seen: Observation) -> None:
        """Post an Event for an OOM that killed only a job. The settler posts those that killed the whole worker."""
        oom = self.status.get("lastOOM")
        if oom and oom != pool.status.get("lastOOM") and not (seen.oom and seen.oom.message == oom["message"]):
            # Each pass gets here until the status is written. The OOM's time in the name makes it one Event.
            suffix = f"oom-{datetime.fromisoformat(oom['time']):%Y%m%d%H%M%S}"
            await post_event(self._kube, pool, suffix, "Warning", "JobOutOfMemory", oom["message"])

    async def _follow_database(self, pool: Pool) -> tuple[str | None, Problem | None]:
        """Subscribe to the pool's database. Return the version of its Secrets, and any problem that workers share."""
        secrets: dict[str, Manifest | None] = {}
        try:
            for name in secret_names(pool.spec.database):
                secrets[name] = await self._get_secret(name)
            target = operator_target(pool, secrets)
        except Problem as problem:
            self._databases.unsubscribe(self.key)
            self._has_reading.clear()
            self.reading = problem
            return secret_version(pool, secrets), None if isinstance(problem, Unreadable) else problem
        if not self._has_reading.is_set():
            self.reading = None  # the Secrets have been mended
        scaling, generation = scaling_of(pool.spec), pool.metadata.generation
        self._databases.subscribe(
            target, Subscription(self.key, pool.spec.queues, self._take_reading, scaling, generation, last_queues(pool))
        )
        return secret_version(pool, secrets), None

    async def _get_secret(self, name: str) -> Manifest | None:
        try:
            return await self._kube.get_secret(self.key.namespace, name)
        except KubeError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise Unreadable("SecretForbidden", f"Let the operator's role get Secret {name}: {error}") from error

    def _take_reading(self, reading: Reading) -> None:
        self.reading = reading
        self._has_reading.set()
        # If it is too soon to write new counts, do not wake for them. The next reading brings newer ones.
        only_figures = isinstance(reading, Figures) and isinstance(self._shown, Figures)
        can_wait = only_figures and not self._writer.may_write_figures
        is_news = as_shown(reading) != as_shown(self._shown) and not can_wait
        if self._deployer.must_scale(reading) or self._shield.is_outdated(reading) or is_news:
            self.wake()
