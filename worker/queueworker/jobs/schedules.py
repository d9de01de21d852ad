"""`app.schedules`: schedules that the application sets and removes while it runs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from msgspec.structs import replace

from queueworker.errors import InvalidArguments, InvalidSetting
from queueworker.jobs.definition import PreparedJob, common_connection
from queueworker.jobs.producer import Producer
from queueworker.rules.cron import check_cron, check_timezone
from queueworker.rules.new_job import NewJob
from queueworker.rules.schedules import MAX_ARGS_BYTES, check_every, check_schedule_name, schedule_of
from queueworker.units import Duration

if TYPE_CHECKING:
    from queueworker.storage.schedules.changes import Removal, Setting
    from queueworker.storage.schedules.listing import ScheduleInfo


class Schedules:
    """Schedules that are set at run time. Nothing here reads or changes a schedule in code, even one of the same name.

    Storage and asyncio are imported on first use, to keep `import queueworker` quick.
    """

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def set(
        self,
        name: str,
        job: PreparedJob,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | None = None,
        connection: object = None,
    ) -> None:
        """Add the schedule, or replace the one of that name. If its timing stays the same, so does its next tick."""
        connection = common_connection([job], connection, self._producer)
        self._producer.send(self._setting(name, job, cron, every, timezone, connection), connection)

    async def set_async(
        self,
        name: str,
        job: PreparedJob,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | None = None,
        connection: object = None,
    ) -> None:
        import asyncio

        connection = common_connection([job], connection, self._producer)
        setting = await asyncio.to_thread(self._setting, name, job, cron, every, timezone, connection)
        await self._producer.send_async(setting, connection)

    def remove(self, name: str, *, connection: object = None) -> bool:
        """Returns whether there was such a schedule. Jobs that it has enqueued stay."""
        self._producer.send(removal := _removal(name), connection)
        return removal.found

    async def remove_async(self, name: str, *, connection: object = None) -> bool:
        await self._producer.send_async(removal := _removal(name), connection)
        return removal.found

    def get(self, name: str) -> ScheduleInfo | None:
        from queueworker.storage.schedules import listing

        return self._producer.pool.call(listing.get, check_schedule_name(name))

    async def get_async(self, name: str) -> ScheduleInfo | None:
        import asyncio

        return await asyncio.to_thread(self.get, name)

    def list(self, *, prefix: str = "", after: str = "", limit: int = 100) -> builtins.list[ScheduleInfo]:
        """In order of name. For the next page, give the last name as `after`."""
        from queueworker.control.fleet import Fleet

        return Fleet(self._producer.pool).schedules(prefix=prefix, after=after, limit=limit, in_code=False)

    async def list_async(self, *, prefix: str = "", after: str = "", limit: int = 100) -> builtins.list[ScheduleInfo]:
        import asyncio

        return await asyncio.to_thread(self.list, prefix=prefix, after=after, limit=limit)

    def _setting(
        self,
        name: str,
        job: PreparedJob,
        cron: str | None,
        every: Duration | None,
        timezone: str | None,
        connection: object,
    ) -> Setting:
        from queueworker.storage.schedules.changes import Setting

        check_schedule_name(name)
        if len(job.args) > MAX_ARGS_BYTES:
            raise InvalidArguments(f"schedule {name}: its arguments are over 1 MiB; pass a reference instead")
        try:
            timing = _check_timing(job, cron, timezone, every)
        except InvalidSetting as error:
            raise InvalidSetting(f"schedule {name}: {error}") from None
        # Leave out what `@app.meta` added. It describes this caller, such as its trace, and not the later ticks.
        ticked = NewJob(replace(job.placement, meta=job.own_meta), job.args)
        return Setting(name, schedule_of(self._producer.as_workers_name_it(ticked, connection), *timing))


def _removal(name: str) -> Removal:
    from queueworker.storage.schedules.changes import Removal

    return Removal(check_schedule_name(name))


def _check_timing(
    job: PreparedJob, cron: str | None, timezone: str | None, every: Duration | None
) -> tuple[str | None, str, float | None]:
    if job.placement.run_at:
        raise InvalidSetting("the job has run_at, which would be the same for every tick; use delay")
    if cron is not None and every is None:
        return check_cron(cron), "UTC" if timezone is None else check_timezone(timezone), None
    if cron is not None or every is None:
        raise InvalidSetting("give either cron, such as cron='0 3 * * *', or every, such as every='90s'")
    if timezone is not None:
        raise InvalidSetting("timezone is given, but an interval has none; remove it, or use cron")
    return None, "UTC", check_every(every)
