"""Enqueues the jobs of schedules that are due, thousands in one transaction, as any producer would enqueue them."""

import logging
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from time import monotonic

from msgspec import MsgspecError, Struct

from queueworker.errors import DatabaseError, DatabaseUnavailable, InvalidSetting
from queueworker.rules.cron import check_cron, check_timezone, next_tick
from queueworker.rules.new_job import ARGS_SEPARATOR, Enqueued, NewJob
from queueworker.rules.schedules import placement_of
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import LOCK_TIMEOUT, Database, Row
from queueworker.storage.connections.literals import raw_array, raw_json
from queueworker.storage.producers.enqueue import send
from queueworker.storage.producers.statements import Enqueueing
from queueworker.storage.schema.sources import resolve

CHUNK = 5000
_CHUNK_BYTES = 4 * 1024 * 1024
_PAUSE = 0.05  # seconds between rounds, so that ticks which are spread out still come in sets
_LONGEST_ROUND = 0.5  # claims share the connection, and wait for a round to end
_TRY_AGAIN_AFTER = 1.0
_TRIED_AGAIN_AT_ONCE = 10

_NEXT = resolve("SELECT q, seconds FROM routine.next_ticks(%s, %s) ORDER BY seconds")
_LOCK = resolve("SELECT * FROM routine.lock_due_schedules($1, $2, $3, $4, $5)").encode()
_ADVANCE = resolve("SELECT routine.advance_schedules($1, $2, $3)").encode()
# Without the timeout, a unique job would wait for as long as an open transaction has its key.
_BEFORE_JOBS = "SAVEPOINT jobs; SET LOCAL lock_timeout = '20ms'"

log = logging.getLogger("queueworker")


class _Group(Struct):
    """A row of `lock_due_schedules`."""

    tids: bytes
    first_key: bytes
    cron: bytes
    timezone: bytes
    covered: bytes
    job_name: bytes
    placement: bytes
    args: bytes
    now: bytes

    @property
    def size(self) -> int:
        return self.tids.count(b" ") + 1


class Ticker:
    """If a chunk of ticks fails, it tries smaller chunks until one schedule is left. That is put aside, still due."""

    def __init__(self) -> None:
        self.in_code: Sequence[str] = ()  # the schedules in code that it ticks
        self._limit = CHUNK
        self._aside: dict[str, None] = {}  # keys of schedules, in the order in which they were put aside
        self._try_again_at = 0.0
        self._last_complaint = -math.inf

    def tick(self, database: Database, clock_ahead: float = 0.0) -> float:
        """Returns the seconds until the next round, or 0 if more is due. `clock_ahead` is time that a drain skipped."""
        if self._aside and self._limit == CHUNK and monotonic() >= self._try_again_at:
            self._aside = dict.fromkeys([*self._aside][_TRIED_AGAIN_AT_ONCE:])
        wait, give_way_at = _TRY_AGAIN_AFTER if self._aside else math.inf, monotonic() + _LONGEST_ROUND
        for queue, seconds in self._upcoming(database):
            if seconds > 0:
                wait = min(wait, float(seconds))
                break
            more = True
            while more:
                if monotonic() > give_way_at:
                    return 0.0
                more = self._tick_queue(database, queue, clock_ahead)
            wait = _PAUSE
        self._limit = CHUNK
        return wait

    def seconds_to_next(self, database: Database) -> float | None:
        return next((float(seconds) for _, seconds in self._upcoming(database)), None)

    def _upcoming(self, database: Database) -> list[Row]:
        return database.query(_NEXT, (literals.array(self.in_code), literals.json(self._aside)))

    def _tick_queue(self, database: Database, queue: str, clock_ahead: float) -> bool:
        """Returns whether more may be due."""
        params = queue.encode(), raw_array(self.in_code), *map(raw_json, (self._aside, self._limit, _CHUNK_BYTES))
        with database.transaction():
            groups = [_Group(*row) for row in database.call(_LOCK, params)]
            count = sum(group.size for group in groups)
            if groups and (problem := _enqueue(database, queue, groups, clock_ahead)):
                self._limit = count // 8 or 1
                if count == 1:
                    self._put_aside(groups[0].first_key.decode(), problem)
                return True
        more = count == self._limit or sum(len(group.args) for group in groups) >= _CHUNK_BYTES
        self._limit = min(2 * self._limit, CHUNK)
        return more

    def _put_aside(self, key: str, problem: Exception) -> None:
        now = monotonic()
        self._aside[key], self._try_again_at = None, now + _TRY_AGAIN_AFTER
        if getattr(problem, "sqlstate", None) != LOCK_TIMEOUT and now > self._last_complaint + 60:
            self._last_complaint = now
            log.error("schedule %r cannot tick, and stays due: %s", key[1:], problem)


def _enqueue(database: Database, queue: str, groups: Sequence[_Group], clock_ahead: float) -> Exception | None:
    """Enqueue the jobs and advance their schedules. After an error it undoes both, and returns the error."""
    now = datetime.fromtimestamp(float(groups[0].now) + clock_ahead, UTC)

    @cache
    def following(cron: bytes, timezone: bytes) -> int:
        """Counted from now, so that any number of missed ticks make one job."""
        # Another release may have stored them, with a time zone that this machine lacks.
        line, zone = check_cron(cron.decode()), check_timezone(timezone.decode())
        return math.ceil(next_tick(line, zone, now).timestamp() - clock_ahead)

    groups = sorted(groups, key=lambda group: group.covered)
    jobs: list[NewJob] = []
    next_ticks: list[int] = []
    database.query(_BEFORE_JOBS)
    try:
        for group in groups:
            next_ticks += [following(group.cron, group.timezone) if group.cron else 0] * group.size
            if group.covered == b"f":
                placement = placement_of(group.job_name.decode(), queue, group.placement, "tick")
                jobs += [NewJob(placement, args) for args in group.args.split(ARGS_SEPARATOR)]
        enqueueing = Enqueueing(jobs)
        send(database, enqueueing)
        ids = [job.id for job in enqueueing.enqueued] + [0] * (len(next_ticks) - len(jobs))
        database.call(_ADVANCE, (b" ".join(group.tids for group in groups), raw_array(ids), raw_array(next_ticks)))
    except (DatabaseError, InvalidSetting, MsgspecError) as error:
        if isinstance(error, DatabaseUnavailable) or not database.connected:
            raise
        database.query("ROLLBACK TO jobs")
        return error
    return None


def tick_by_hand(database: Database, name: str, *, in_code: bool | None) -> Enqueued[object] | None:
    """Enqueue a schedule's job, and leave its next tick as it is. None if there is no such schedule."""
    with database.transaction():
        rows = database.query(
            """
            SELECT ctid::text, job_name, queue, placement, args FROM queueworker.schedule
            WHERE at_run_time = ANY (%s::boolean[]) AND name = %s AND job_name IS NOT NULL
            ORDER BY at_run_time DESC LIMIT 1 FOR NO KEY UPDATE
            """,
            (literals.array([False, True] if in_code is None else [not in_code]), name),
        )
        if not rows:
            return None
        [(tid, job_name, queue, placement, args)] = rows
        enqueueing = Enqueueing([NewJob(placement_of(job_name, queue, placement, "name"), args.encode())])
        send(database, enqueueing)
        [job] = enqueueing.enqueued
        database.query(
            """
            UPDATE queueworker.schedule SET last_run_at = now(), last_job_id = %s, earlier_job_id = coalesce(
                (SELECT earlier_job_id FROM queueworker.job
                 WHERE id = last_job_id AND claim_id IS NULL AND NOT has_runs),
                last_job_id
            ) WHERE ctid = %s::tid
            """,
            (job.id, tid),
        )
        return job
