"""A steady flow, in the shape of the public postgresql-job-queue-benchmarking: producer and workers run together."""

from dataclasses import replace

from benchmarks import processes
from benchmarks.compared import Figures
from benchmarks.stage import AWA, GRAPHILE, OURS, PGQUEUER, Queue, Servers, Stage

QUEUES = (OURS, *(replace(queue, scale=0.4) for queue in (GRAPHILE, PGQUEUER, AWA)))
FLAGS = ("--async-concurrency=256",)


def flow(servers: Servers, queue: Queue) -> Figures:
    with Stage(servers, queue, int(200_000 * queue.scale)) as stage:
        for _ in range(queue.processes):
            stage.start_worker("flow", FLAGS)
        before = processes.machine_cpu()
        stage.run(*queue.driver, "flow", str(stage.jobs))
        finished = stage.wait_until_drained()
        cpu = processes.machine_cpu() - before
        return {
            "Steady flow, jobs/s": stage.rate(finished),
            "Steady flow, CPU with the producer and the database, µs": 1e6 * cpu / stage.jobs,
        }
