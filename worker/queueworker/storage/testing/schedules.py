"""Moving a test's schedules through time."""

from queueworker.storage.connections.database import Database


def bring_ticks_forward(database: Database, seconds: float) -> None:
    database.query("UPDATE queueworker.schedule SET next_run_at = next_run_at - make_interval(secs => %s)", (seconds,))
