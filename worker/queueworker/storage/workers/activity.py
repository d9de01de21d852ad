"""What workers have been doing, added up by queue for every ten seconds and kept for a day.

The autoscaler needs run times while no worker is up, and charts cannot count millions of finished jobs.
"""

import math
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database

PERIOD = 10


class Tally(Struct):
    succeeded: int = 0
    unsuccessful: int = 0
    run_seconds: float = 0.0
    wait_seconds: float = 0.0
    peak_memory: int = 0


def add(database: Database, tallies: Mapping[str, Tally]) -> None:
    # In order of queue, so that two workers cannot deadlock.
    database.query(
        """
        INSERT INTO queueworker.activity AS a
            (queue, period, succeeded, unsuccessful, run_seconds, wait_seconds, peak_memory)
        SELECT key, date_bin(make_interval(secs => %s), now(), 'epoch'), t.*
        FROM json_each(%s), json_to_record(value) AS t (
            succeeded bigint, unsuccessful bigint, run_seconds float, wait_seconds float, peak_memory bigint
        )
        ORDER BY key
        ON CONFLICT (queue, period) DO UPDATE SET
            succeeded = a.succeeded + excluded.succeeded, unsuccessful = a.unsuccessful + excluded.unsuccessful,
            run_seconds = a.run_seconds + excluded.run_seconds, wait_seconds = a.wait_seconds + excluded.wait_seconds,
            peak_memory = greatest(a.peak_memory, excluded.peak_memory)
        """,
        (PERIOD, literals.json(tallies)),
    )


class Sample(Struct, frozen=True):
    """One step of a chart. The means are None when no run ended."""

    at: datetime
    succeeded: int
    unsuccessful: int
    mean_run_seconds: float | None
    mean_wait_seconds: float | None
    seconds: float  # the last step may not be whole yet


def series(database: Database, span: float, steps: int, queue: str | None) -> list[Sample]:
    """The last `span` seconds in about that many steps, up to the period that is still filling.

    Steps start at fixed times. If they were counted back from now, a past peak would be split anew by each call.
    """
    step = PERIOD * math.ceil(span / steps / PERIOD)
    rows = database.query(
        """
        WITH step AS (SELECT make_interval(secs => %(step)s) AS size),
             edge AS (
                SELECT size, until, date_bin(size, until - interval '1s', 'epoch') AS last
                FROM step, date_bin(make_interval(secs => %(period)s), now(), 'epoch') AS until
             ),
             sums AS (
                SELECT date_bin(size, period, last) AS at, sum(succeeded) AS succeeded,
                       sum(unsuccessful) AS unsuccessful,
                       sum(run_seconds) AS run_seconds, sum(wait_seconds) AS wait_seconds
                FROM queueworker.activity, edge
                WHERE period >= (SELECT last - %(earlier)s * size FROM edge) AND period < until
                  AND (%(queue)s::text IS NULL OR queue = %(queue)s)
                GROUP BY 1
             )
        SELECT at, coalesce(succeeded, 0)::bigint, coalesce(unsuccessful, 0)::bigint,
               run_seconds / nullif(succeeded + unsuccessful, 0), wait_seconds / nullif(succeeded + unsuccessful, 0),
               extract(epoch FROM least(size, until - at))::float
        FROM edge, generate_series(last - %(earlier)s * size, last, size) AS at LEFT JOIN sums USING (at)
        ORDER BY at
        """,
        {"period": PERIOD, "step": step, "earlier": math.ceil(span / step) - 1, "queue": queue},
    )
    return [Sample(*row) for row in rows]
