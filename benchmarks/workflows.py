"""A workflow of ten steps, each of which is committed before the next begins, beside DBOS and Absurd."""

import json
import statistics
import sys
import time
from dataclasses import replace

from benchmarks import processes
from benchmarks.stage import DRIVERS, OURS, Queue, Servers, Stage

Figures = dict[str, float]

_WORKFLOWS = 3000
_ONE_BY_ONE = 40


def _driver(name: str) -> tuple[str, ...]:
    return sys.executable, str(DRIVERS / f"steps_{name}.py")


_OURS = replace(OURS, driver=_driver("queueworker"))
# The form of the workflow, and the flags for many at once. The supervisor counts as one of the two processes.
_FORMS = {
    _OURS: ("async", "--async-concurrency=200"),
    replace(_OURS, name="QueueWorker, plain job", scale=0.5): ("plain", "--threads=64"),
    replace(_OURS, name="QueueWorker, chain", scale=0.5): ("chain", "--threads=1"),
}
QUEUES = (
    *_FORMS,
    Queue(
        "Absurd",
        _driver("absurd"),
        "SELECT 1 FROM absurd.r_default WHERE state IN ('pending', 'running') LIMIT 1",
        processes=2,
        scale=0.25,
    ),
    Queue(
        "DBOS",
        _driver("dbos"),
        "SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1",
        processes=2,
        scale=0.1,
    ),
)


def workflows(servers: Servers, queue: Queue) -> Figures:
    return _many_at_once(servers, queue) | _one_by_one(servers, queue)


def saves(servers: Servers, _: Queue) -> Figures:
    with _stage(servers, _OURS, 1) as stage:
        stage.value("SELECT queueworker.enqueue('saves', '{}')")
        _start(stage, "pickup")
        stage.wait_until_drained()
        took = stage.value("SELECT result FROM queueworker.jobs")
    return {
        "A save beside the job's own commit, ms": took["both"] - took["commit"],
        "A save through the supervisor, ms": took["alone"],
    }


def _many_at_once(servers: Servers, queue: Queue) -> Figures:
    with _stage(servers, queue, int(_WORKFLOWS * queue.scale)) as stage:
        stage.produce("one")
        stage.settle()
        workers = [_start(stage, "drain") for _ in range(queue.processes)]
        stage.wait_until(lambda: any(stage.starts_so_far()))
        # By process and not for the machine, which others may share. Start-up is left out.
        roots = [*workers, _postmaster(stage)]
        cpu, done = _cpu(roots), sum(map(bool, stage.ends()))
        finished = stage.wait_until_drained()
        cpu = (_cpu(roots) - cpu) / (stage.jobs - done)
        if queue not in _FORMS:
            stage.kill_workers()
        return {"Workflows/s": stage.rate(finished), "CPU for a workflow, with the server's, ms": 1000 * cpu}


def _one_by_one(servers: Servers, queue: Queue) -> Figures:
    with _stage(servers, queue, _ONE_BY_ONE) as stage:
        _start(stage, "pickup")
        time.sleep(3)
        sent = json.loads(stage.run(*queue.driver, "singly", str(stage.jobs)))["sent"]
        stage.wait_until_drained()
        starts, ends = stage.starts_so_far(), stage.ends()
        stage.kill_workers()
    warm = range(5, _ONE_BY_ONE)
    return {
        "One workflow, from enqueue, p50, ms": 1000 * statistics.median(ends[i] - sent[i] for i in warm),
        "One workflow, from its start, p50, ms": 1000 * statistics.median(ends[i] - starts[i] for i in warm),
    }


def _stage(servers: Servers, queue: Queue, count: int) -> Stage:
    if queue not in _FORMS:
        return Stage(servers, queue, count)
    stage = Stage(servers, replace(queue, name=OURS.name), count)  # by that name it is migrated
    stage.env["BENCH_FORM"], stage.env["BENCH_FLAG"] = _FORMS[queue]
    return stage


def _start(stage: Stage, mode: str) -> int:
    if stage.queue.name != OURS.name:
        return stage.start_worker(mode)
    flags = ["--concurrency=1", *([stage.env["BENCH_FLAG"]] if mode == "drain" else [])]
    return stage.start([sys.executable, "-m", "queueworker", "work", "steps_queueworker:app", *flags])


def _postmaster(stage: Stage) -> int:
    return int(stage.value("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)"))


def _cpu(roots: list[int]) -> float:
    return processes.cpu_with_ended([pid for root in roots for pid in processes.family(root)])
