"""What the worker tells about its runs: log lines, metrics, and the tallies that go to the database."""

import logging
from collections import defaultdict
from time import monotonic_ns

from queueworker.rules.job import ClaimedJob, Outcome
from queueworker.rules.pace import Pace
from queueworker.rules.transitions import Transition
from queueworker.runtime.supervisor.metrics import Metrics
from queueworker.runtime.supervisor.trial import Trial
from queueworker.storage.workers.activity import Tally

log = logging.getLogger("queueworker")


class Statistics:
    def __init__(self, metrics: Metrics, trial: Trial) -> None:
        self.metrics = metrics
        self._trial = trial
        self.pace = Pace()
        self._tallies: dict[str, Tally] = defaultdict(Tally)

    def take_tallies(self) -> dict[str, Tally]:
        tallies, self._tallies = self._tallies, defaultdict(Tally)
        return tallies

    def handed_over(self, jobs: list[ClaimedJob]) -> None:
        waits = [job.waited for job in jobs]
        self.metrics.wait.observe(jobs[0].queue, waits)
        self._tallies[jobs[0].queue].wait_seconds += sum(waits) / 1e6

    def succeeded(self, jobs: list[ClaimedJob], started: list[int], ended: list[int]) -> None:
        by_kind: dict[tuple[str, str], list[int]] = defaultdict(list)
        for job, start, end in zip(jobs, started, ended, strict=True):
            by_kind[job.queue, job.name].append(end - start)
        for (queue, name), durations in by_kind.items():
            self._count_runs(queue, name, Outcome.SUCCEEDED, durations)
            self._trial.succeeded(name, len(durations))
        if log.isEnabledFor(logging.DEBUG):
            for job in jobs:
                log.debug("succeeded", extra=_label(job))

    def ended(self, job: ClaimedJob, transition: Transition) -> None:
        if transition.started and transition.ended:
            self._count_runs(job.queue, job.name, transition.outcome, [transition.ended - transition.started])
        self._trial.ended(job, transition)
        self.announce(job, transition)

    def announce(self, job: ClaimedJob, transition: Transition) -> None:
        """Log what became of a job. Rescue also calls this, from a link's thread, for the jobs of a lost worker."""
        cause = (transition.error or "").partition("\n")[0]
        if transition.failure_reason:
            self.metrics.count_failure(job.queue, job.name, transition.failure_reason)
            tries = f" after {transition.attempts} tries" if transition.attempts > 1 else ""
            log.error("failed (%s)%s: %s", transition.failure_reason, tries, cause, extra=_label(job))
        elif transition.outcome is Outcome.CANCELLED:
            log.info("cancelled", extra=_label(job))
        elif transition.outcome is not Outcome.NOT_STARTED:
            when = f"in {transition.delay:.3g} s" if transition.delay else f"on {transition.queue}"
            log.warning("will run again %s (%s): %s", when, transition.outcome, cause, extra=_label(job))

    def _count_runs(self, queue: str, name: str, outcome: Outcome, nanoseconds: list[int]) -> None:
        self.pace.observe(name, nanoseconds, monotonic_ns())
        self.metrics.count_runs(queue, name, outcome, nanoseconds)
        tally = self._tallies[queue]
        tally.run_seconds += sum(nanoseconds) / 1e9
        if outcome is Outcome.SUCCEEDED:
            tally.succeeded += len(nanoseconds)
        else:
            tally.unsuccessful += len(nanoseconds)


def _label(job: ClaimedJob) -> dict[str, object]:
    return {"job_id": job.id, "job_name": job.name}
