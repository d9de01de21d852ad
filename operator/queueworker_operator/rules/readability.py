"""What it means for a pool that the operator cannot read its database, which its workers may still do."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from queueworker_operator.pool import SCHEMA_NOT_READY, Manifest, Pool, Problem
from queueworker_operator.readings import DATABASE_UNAVAILABLE, Reading
from queueworker_operator.rules.autoscaling import FALLBACK_AFTER, scaling_of
from queueworker_operator.rules.pods import endings, staying, worker_status

# A worker that has imported its app and reaches its database is ready within two readiness probes.
TIME_TO_GET_READY = timedelta(seconds=10)
# The code with which the `queueworker` command ends when the database turns it away.
EXIT_FOR_DATABASE = 4


def readability(pool: Pool, reading: Reading | None) -> tuple[bool | None, str, str]:
    """The DatabaseReadable condition: whether it holds, its reason and its message."""
    if reading is None:
        return None, "NotAsked", "The operator has had no answer from the database yet"
    if not isinstance(reading, Problem):
        return True, "Readable", "The operator reads the pool's database"
    missing = "the pool has no job counts or queue metrics, and the jobs of a pod that is killed wait for its lease"
    if reading.reason != SCHEMA_NOT_READY and (scaling := scaling_of(pool.spec)).is_autoscaled:
        size = min(max(scaling.fallback_replicas, scaling.min_replicas), scaling.max_replicas)
        missing += f". It does not autoscale, and after {FALLBACK_AFTER} s its size is at least {size}"
    return False, reading.reason, f"{reading.message.rstrip('.')}. Until the operator can read the database, {missing}."


def database_fault(pool: Pool, reading: Reading | None, pods: Sequence[Manifest], now: datetime) -> Problem | None:
    """An unreadable database makes an autoscaled pool not Ready. A fixed pool stays Ready while its workers work."""
    if not isinstance(reading, Problem) or reading.reason == SCHEMA_NOT_READY:
        return None
    if scaling_of(pool.spec).is_autoscaled:
        return reading
    workers = [worker_status(pod) for pod in staying(pods)]
    if any(worker.get("ready") for worker in workers) or not any(_is_cut_off(worker, now) for worker in workers):
        return None
    if reading.reason == DATABASE_UNAVAILABLE:
        return reading
    see_log = f"To see why: kubectl -n {pool.metadata.namespace} logs -l {pool.selector}"
    return Problem("WorkerFailing", f"No worker is ready, and the operator cannot check their database. {see_log}")


def _is_cut_off(worker: Manifest, now: datetime) -> bool:
    """Whether a worker that is not ready has exited over its database, or has had time enough to reach it."""
    if any(ending.get("exitCode") == EXIT_FOR_DATABASE for ending in endings(worker)):
        return True
    started_at = worker.get("state", {}).get("running", {}).get("startedAt")
    return bool(worker.get("started") and started_at) and now - datetime.fromisoformat(started_at) > TIME_TO_GET_READY
