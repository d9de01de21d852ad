"""The checker of tests/chaos, with what each of a cluster's faults excuses."""

import math
from collections import defaultdict
from collections.abc import Iterator

from tests.chaos.checker import RETRIES_ASKED_FOR, Checker
from tests.chaos.faults import Fault
from tests.chaos.history import read_history
from tests.chaos.ledger import Run
from tests.chaos.load import Load
from tests.cluster.chaos_stage import ClusterStage

# Results are committed within 50 ms, but not on a machine that also starts pods all the time.
SLACK = 5.0


class ClusterChecker(Checker):
    """Make it once the pools are ready, because their pods show which others a rollout has replaced."""

    def __init__(self, stage: ClusterStage, load: Load) -> None:
        super().__init__(history := read_history(stage, load))
        self._sql = stage.sql
        self._staying = stage.staying_pods()
        self._hogs = history.kept_runs(*history.named("hog"))
        self._last_line: dict[str, float] = {}
        self._lives: dict[str, list[str]] = defaultdict(list)
        for run in sorted(history.kept_runs(*history.jobs.values()), key=lambda run: run.end or run.start):
            if run.life not in self._last_line:
                self._lives[run.worker].append(run.life)
            self._last_line[run.life] = run.end or run.start
        history.faults += list(self._consequences())

    def problems(self) -> list[str]:
        return [*super().problems(), *self._deaths(), *self._costs()]

    def _consequences(self) -> Iterator[Fault]:
        """Which pod a hog or a rollout strikes is known only afterwards."""
        ooms = {hog.life: Fault("oom", hog.worker, hog.start, self._last_line[hog.life]) for hog in self._hogs}
        yield from ooms.values()
        current = {_replica_set(pod) for pod in self._staying}
        rolled = {fault.worker for fault in self.history.faults if fault.kind == "rollout"}
        for pod in (
            {job.worker for job in self.history.jobs.values() if job.worker} | self._lives.keys()
        ) - self._staying:
            if _replica_set(pod) not in current and pod.split("-")[0] in rolled:
                yield Fault("rolled away", pod, 0, 0)
            elif sum(oom.worker == pod for oom in ooms.values()) > 1:
                yield Fault("replaced in back-off", pod, 0, 0)

    def _pods(self, *kinds: str) -> set[str | None]:
        return {fault.worker for fault in self.history.faults if fault.kind in kinds}

    def _stopped_pods(self) -> set[str | None]:
        return self._pods("delete", "force delete", "rolled away", "replaced in back-off")

    def _may_repeat(self, name: str, run: Run, before: float = math.inf) -> bool:
        if run.end and run.end + SLACK < self._last_line[run.life]:
            return False  # its worker lived long enough to record it
        if run.worker in self._stopped_pods() and run.life == self._lives[run.worker][-1]:
            return True
        if any(hog.life == run.life and hog is not run for hog in self._hogs):
            return True
        return name == "hog" and self._may_have_gone_unsettled(run)

    def _may_have_gone_unsettled(self, hog: Run) -> bool:
        """Its own OOM ends a hog, unless the operator was away or the runtime gave another reason for the death."""
        restarts = [fault for fault in self.history.faults if fault.kind == "restart operator"]
        if any(fault.began - SLACK < hog.start < fault.ended for fault in restarts):
            return True
        lost = """
            SELECT count(*) FROM queueworker.runs r JOIN queueworker.jobs j ON j.id = r.job_id
            WHERE j.name = 'hog' AND r.outcome = 'worker_lost' AND r.worker = %s
            """
        return self._sql.value(lost, hog.worker) > 0

    def _deaths(self) -> Iterator[str]:
        with_a_hog = {hog.life for hog in self._hogs}
        for pod, lives in self._lives.items():
            if set(lives[:-1]) - with_a_hog:
                yield f"restarted without a hog: pod {pod}"
        yield from (f"gone unasked: pod {pod}" for pod in self._lives.keys() - self._staying - self._stopped_pods())

    def _costs(self) -> Iterator[str]:
        """No fault costs a bystander a try, and a pod that is given time to stop hands its jobs back itself."""
        for job in self.history.jobs.values():
            if job.attempts > 1 + RETRIES_ASKED_FOR.get(job.name, 0):
                yield f"charged a try: {job}"
        killed = self._pods("force delete", "oom")
        lost = self._sql.rows("SELECT job_id, worker FROM queueworker.runs WHERE outcome = 'worker_lost'")
        yield from (f"left to its lease: {run}" for run in lost if run.worker not in killed)


def _replica_set(pod: str) -> str:
    return pod.rpartition("-")[0]
