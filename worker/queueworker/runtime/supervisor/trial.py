"""A worker of a pool's new revision is on trial until it is ready and the old pods have been told to stop.

If a job name keeps failing here, the worker leaves it to the old pods. While the worker is in doubt it is not ready,
which keeps Kubernetes from removing the old pods. Every worker of a pool reports its streaks, since it may be an old
pod in the next rollout.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress

from msgspec.structs import replace

from queueworker.rules import streaks as rules
from queueworker.rules.job import ClaimedJob
from queueworker.rules.pace import MAX_CLAIM
from queueworker.rules.streaks import Report, Standing, Verdict
from queueworker.rules.transitions import Transition
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import streaks
from queueworker.storage.workers.registry import Registration

# Seconds between reports.
_INTERVAL = 2.0
_INTERVAL_ON_TRIAL = 0.5
_INTERVAL_OF_PROOFS = rules.OLD_PODS_RETURN_WITHIN / 6

log = logging.getLogger("queueworker")


class Trial:
    def __init__(self, link: Link, worker: Registration, *, halt_on_failures: bool) -> None:
        self.due = 0.0 if worker.pool else math.inf
        self.is_on = bool(worker.pool) and halt_on_failures  # until the database says that there are no old pods
        self.doubt: str | None = "starting" if self.is_on else None  # why the worker is not ready
        self._link = link
        self._worker = worker
        self._began = math.inf
        self._prove_at = 0.0
        self._unreported: dict[str, Report] = defaultdict(Report)
        self._exchange: Future[dict[str, Standing]] | None = None
        # The rest is kept only on trial, for the names that the old pods know.
        self._streaks: dict[str, int] | None = None
        self._halted: set[str] = set()
        self._to_try_again: set[str] = set()
        self._in_hand = Counter[str]()
        self._has_result = False

    @property
    def largest_claim(self) -> int:
        return 1 if self._to_try_again else rules.TRIAL_CLAIM if self.is_on else MAX_CLAIM

    def withheld(self) -> Collection[str]:
        """The job names that the worker must not claim now."""
        if not self.is_on:
            return ()
        if self._streaks is None:
            return self._worker.policies
        failing = {name for name, streak in self._streaks.items() if rules.is_withheld(streak, self._in_hand[name])}
        return failing - self._to_try_again

    def claimed(self, jobs: list[ClaimedJob]) -> None:
        if self.is_on:
            self._in_hand.update(job.name for job in jobs)
            self._to_try_again.difference_update(job.name for job in jobs)

    def succeeded(self, name: str, runs: int) -> None:
        self._count(name, runs)
        self._in_hand[name] -= runs

    def ended(self, job: ClaimedJob, transition: Transition) -> None:
        self._in_hand[job.name] -= 1
        # Only a first try counts, because one job that fails again and again says nothing about the release.
        if transition.outcome in rules.FAILURES and not job.attempts:
            self._count(job.name, -1)
            report = self._unreported[job.name]
            report.job_id, report.cause = job.id, rules.cause_of(transition.outcome, transition.error)

    def keep(self, now: float) -> None:
        if self._exchange and self._exchange.done():
            exchange, self._exchange = self._exchange, None
            with suppress(*DATABASE_ERRORS):  # the reports are dropped: sending them again could count them twice
                standings = exchange.result()
                if self.is_on:
                    self._learn(standings, now)
            self.due = now + (_INTERVAL_ON_TRIAL if self.is_on else _INTERVAL)
        if not self._exchange and now >= self.due:
            reports, self._unreported = self._unreported, defaultdict(Report)
            if proves := self.doubt is None and (self.is_on or now >= self._prove_at):
                self._prove_at = now + _INTERVAL_OF_PROOFS
            self._exchange = self._link.start(self._report, reports, on_trial=self.is_on, proves=proves)

    def _count(self, name: str, runs: int) -> None:
        self._has_result = True
        self._unreported[name].add(runs)
        if self._streaks and name in self._streaks:
            self._streaks[name] = rules.extend(self._streaks[name], runs)

    def _learn(self, standings: Mapping[str, Standing], now: float) -> None:
        was_withheld = self.withheld()
        self._began, self.is_on = min(self._began, now), bool(standings)
        self._streaks = {
            name: self._unreported.get(name, Report()).after(job.streak) for name, job in standings.items()
        }
        self._to_try_again = {
            name
            for name, job in standings.items()
            if rules.gets_another_chance(job) and not self._in_hand[name] and name not in self._unreported
        }
        halted = {name for name, job in standings.items() if job.halted}
        for name in halted - self._halted:
            log.error("the rollout is halted: %s keeps failing here, and succeeds on the old pods", name)
        self._halted = halted
        self.doubt = self._find_doubt(self._streaks, now) if self.is_on else None
        if set(was_withheld).difference(self.withheld()):
            self._link.prompt()

    def _find_doubt(self, by_name: Mapping[str, int], now: float) -> str | None:
        if self._halted:
            return f"the rollout is halted, because {min(self._halted)} fails here and succeeds on the old pods"
        failures, name = max((max(0, -streak), name) for name, streak in by_name.items())
        awaits_first_result = not self._has_result and self._in_hand.total() > 0
        if now - self._began >= rules.trial_length(failures, awaits_first_result=awaits_first_result):
            return None
        return f"on trial beside the old pods; {name} has failed {failures} times" if failures else "on trial"

    def _report(
        self, database: Database, reports: Mapping[str, Report], *, on_trial: bool, proves: bool
    ) -> dict[str, Standing]:
        """Runs in the link's thread."""
        if reports:
            streaks.add(database, self._worker, reports)
        if proves:
            streaks.prove(database, self._worker)
        standings = streaks.standings(database, self._worker) if on_trial else {}
        for name, job in standings.items():
            if verdict := rules.judge(job):
                streaks.apply(database, self._worker, name, verdict)
                standings[name] = replace(job, halted=True) if verdict is Verdict.HALT else replace(job, streak=0)
        return standings
