"""Keeps a pool's Deployment as specified, and at the size that its work needs.

The Deployment is the only lasting state, so an operator that restarts neither rolls nor removes a pod.
"""

import asyncio
import logging
import secrets
from functools import partial
from time import monotonic

from queueworker_operator.databases.reader import busy_pods
from queueworker_operator.databases.shared import Databases
from queueworker_operator.kube.api import Kube, KubeError, applied_version
from queueworker_operator.kube.events import post_event
from queueworker_operator.kube.pods import spare_busy_pods
from queueworker_operator.pool import Manifest, Pool, Problem
from queueworker_operator.readings import Reading
from queueworker_operator.rules.autoscaling import Decision, History, decide, scaling_of
from queueworker_operator.rules.deployment import build_deployment, deployed_secret_version
from queueworker_operator.rules.failing import halted_job
from queueworker_operator.rules.first_pod import is_tried, template_labels
from queueworker_operator.rules.labels import pod_selector
from queueworker_operator.rules.need import Scaling
from queueworker_operator.rules.validation import deployment_problem

log = logging.getLogger(__name__)

# The database's own deadline is 5 s for each host and each statement, which can add up to minutes. A pass that took so
# long would fail the liveness probe, and restart the operator for all pools.
BUSY_PODS_TIMEOUT = 10


class Deployer:
    def __init__(self, kube: Kube, databases: Databases) -> None:
        self.replicas = 0
        self._kube, self._databases = kube, databases
        self._scaling: Scaling | None = None
        self._history: History = ()
        self._is_tried = True
        self._applied: object = None

    def must_scale(self, reading: Reading) -> bool:
        """Call this with every reading: it also records the history that a later scale-down is based on."""
        return self._scaling is not None and self._decide(self._scaling, reading).replicas != self.replicas

    async def deploy(
        self, pool: Pool, secret_version: str | None, reading: Reading | None
    ) -> tuple[Manifest, Problem | None]:
        """Return the pool's Deployment as it now is, and why it is not as specified."""
        existing = await self._kube.get_deployment(pool.key) or {}
        # A selector cannot be changed, so it tells our Deployment from a stranger's.
        if existing and existing["spec"]["selector"] != pod_selector(pool):
            return {}, Problem("NameTaken", f"Another Deployment is named {pool.metadata.name}. Rename the pool.")
        # A Deployment that somebody has deleted comes back at the size that it had.
        before = self.replicas = existing["spec"]["replicas"] if existing else self.replicas
        self._scaling = scaling_of(pool.spec)
        # If the Secret is gone, keep its last version so that nothing rolls. New pods could not start without it.
        wanted = build_deployment(pool, before, secret_version or deployed_secret_version(existing))
        wanted["metadata"]["labels"] |= template_labels(wanted["spec"]["template"], existing)
        self._is_tried = is_tried(wanted["metadata"]["labels"])
        replicas, reason, _ = self._decide(self._scaling, reading)
        if 0 < replicas < before and not isinstance(reading, Problem):
            await self._spare_busy_pods(pool)
        wanted["spec"]["replicas"] = replicas
        deployment, refusal = await self._apply(pool, wanted, existing)
        self.replicas = replicas
        if deployment and self._scaling.is_autoscaled and replicas != before:
            await self._report(pool, f"Scaled from {before} to {replicas} pods: {reason}")
        return deployment, refusal

    def _decide(self, scaling: Scaling, reading: Reading | None) -> Decision:
        decision = decide(scaling, reading, self.replicas, self._history, monotonic())
        self._history = decision.history if scaling.is_autoscaled else ()
        if scaling.is_autoscaled and halted_job(reading):  # shrinking would also remove old pods, which work
            return decision._replace(replicas=max(decision.replicas, min(self.replicas, scaling.max_replicas)))
        if scaling.is_autoscaled and not (decision.replicas or self._is_tried):
            return decision._replace(replicas=1, reason="the pod template has changed, so one pod starts to check it")
        return decision

    async def _spare_busy_pods(self, pool: Pool) -> None:
        """Without an answer the pool shrinks all the same. A busy pod that is chosen still finishes its jobs."""
        if database := self._databases.of(pool.key):
            try:
                busy = await asyncio.wait_for(database.run(partial(busy_pods, pool=pool.key)), BUSY_PODS_TIMEOUT)
                await spare_busy_pods(self._kube, pool, busy)
            except (Problem, TimeoutError, KubeError) as error:
                log.warning("Pool %s shrinks without sparing its busy pods: %r", pool.key, error)

    async def _apply(self, pool: Pool, wanted: Manifest, existing: Manifest) -> tuple[Manifest, Problem | None]:
        if existing and self._applied == (wanted, applied_version(existing)):
            return existing, None
        try:
            deployment = await self._kube.apply_deployment(pool.key, wanted)
        except KubeError as error:
            if not (problem := deployment_problem(error.status, str(error))):
                raise
            # The pods of the last good template go on working, so they must still scale and pause.
            if existing and existing["spec"]["replicas"] != wanted["spec"]["replicas"]:
                existing = await self._kube.scale_deployment(pool.key, wanted["spec"]["replicas"])
            return existing, problem
        self._applied = wanted, applied_version(deployment)
        return deployment, None

    async def _report(self, pool: Pool, message: str) -> None:
        log.info("Pool %s: %s", pool.key, message)
        await post_event(self._kube, pool, f"scaled-{secrets.token_hex(6)}", "Normal", "Scaled", message)
