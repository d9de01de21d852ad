"""Keeps the books: which claims the worker has, and the results that have not yet been sent."""

from collections import Counter
from collections.abc import Mapping

from queueworker.rules.job import ClaimedJob, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.runtime.ipc.messages import Returned
from queueworker.runtime.supervisor.statistics import Statistics
from queueworker.storage.workers.results import Results


class Recorder:
    def __init__(self, policies: Mapping[str, Policy], statistics: Statistics) -> None:
        self.results = Results()
        self.claims: dict[int, int] = {}  # how many jobs of each claim have no committed result yet
        self.undelivered = 0  # the sum of those
        self.not_ended = 0  # claimed jobs that are waiting or running
        self._policies = policies
        self._statistics = statistics

    def claimed(self, jobs: list[ClaimedJob]) -> None:
        self.claims[jobs[0].claim] = len(jobs)
        self.undelivered += len(jobs)
        self.not_ended += len(jobs)

    def succeeded(
        self, jobs: list[ClaimedJob], started: list[int], ended: list[int], peaks: list[int], values: list[str]
    ) -> None:
        self.results.add_successes(jobs, started, ended, peaks, values)
        self.not_ended -= len(jobs)
        self._statistics.succeeded(jobs, started, ended)

    def returned(self, job: ClaimedJob, run: Returned, peak: int) -> None:
        self.succeeded([job], [run.started], [run.ended], [peak], [""])
        self.results.add_return_value(run.result)

    def ended(self, job: ClaimedJob, run: Run) -> None:
        transition = decide(job, run, self._policies[job.name])
        self.results.transitions.append(transition)
        self.not_ended -= 1
        self._statistics.ended(job, transition)

    def take_results(self) -> Results:
        results, self.results = self.results, Results()
        return results

    def delivered(self, results: Results) -> None:
        self.undelivered -= len(results)
        for claim, count in Counter(results.claims()).items():
            self.claims[claim] -= count
            if not self.claims[claim]:
                del self.claims[claim]
