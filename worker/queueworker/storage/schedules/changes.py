"""The statements that set and remove a schedule at run time, whatever connection they go over."""

from collections.abc import Iterator
from datetime import UTC, datetime

from queueworker.rules.cron import next_tick
from queueworker.rules.schedules import Schedule
from queueworker.storage.producers.statements import Rows, Statement

# Every value is sent as text, as when enqueueing.
_NOW = b"SELECT date_part('epoch', clock_timestamp())::text"
_PUT = b"""SELECT queueworker.put_schedule(
    $1, $2, $3, $4::text::timestamptz, $5::text::double precision, $6, $7, $8, $9
)::text"""
_REMOVE = b"SELECT queueworker.remove_schedule($1)::text"


class Setting:
    needs_transaction = False

    def __init__(self, name: str, schedule: Schedule) -> None:
        self._name = name
        self._schedule = schedule
        self._answer: str | bytes = ""

    def statements(self) -> Iterator[Statement]:
        schedule, first = self._schedule, None
        if schedule.cron:
            yield _NOW, ()  # this machine's clock may be wrong
            first = next_tick(schedule.cron, schedule.timezone, datetime.fromtimestamp(float(self._answer), UTC))
        timing = schedule.cron, schedule.timezone, first, schedule.every
        job = schedule.job_name, schedule.queue, schedule.placement, schedule.args
        yield _PUT, [None if value is None else str(value).encode() for value in (self._name, *timing, *job)]

    def receive(self, rows: Rows) -> None:
        [(self._answer,)] = rows


class Removal:
    needs_transaction = False

    def __init__(self, name: str) -> None:
        self.found = False
        self._name = name

    def statements(self) -> Iterator[Statement]:
        yield _REMOVE, (self._name.encode(),)

    def receive(self, rows: Rows) -> None:
        [(answer,)] = rows
        self.found = answer in ("true", b"true")
