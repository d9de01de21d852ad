"""Each tick is enqueued once, at the right time."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from queueworker.rules.cron import next_tick
from queueworker.rules.schedules import Schedule
from queueworker.storage.connections.database import Database
from queueworker.storage.figures.demand import queues_with_due_work
from tests.features.puppet import Puppet

NIGHTLY = {"report": Schedule(job_name="report", queue="default", cron="0 3 29 2 *")}


def make_overdue(sql, by):
    sql.rows("UPDATE queueworker.schedule SET next_run_at = now() - %s::interval", by)


def test_three_workers_enqueue_each_tick_once_also_after_one_is_killed(sql, workers, ledger):
    first, *_ = [workers.start("ticking") for _ in range(3)]
    ledger.wait_for("tick", count=2)

    first.kill_all()
    ledger.wait_for("tick", count=len(ledger.keys("tick")) + 2)

    # The tick that a job is for lies between it and the job before, so no three can be in one second.
    seconds = [job.created_at.replace(microsecond=0) for job in sql.jobs()]
    assert all(later > earlier for earlier, later in zip(seconds, seconds[2:], strict=False))
    assert len(seconds) <= (seconds[-1] - seconds[0]).total_seconds() + 2


def test_workers_that_race_for_many_missed_ticks_enqueue_one_job(dsn, sql):
    with ExitStack() as stack, ThreadPoolExecutor(6) as threads:
        fleet = [
            Puppet(stack.enter_context(closing(Database(dsn))), {"report": None}, schedules=NIGHTLY) for _ in range(6)
        ]
        fleet[-1].keep_schedules()
        for outages in range(1, 6):
            make_overdue(sql, "20 years")
            assert queues_with_due_work(fleet[0].database, ["default"]) == {"default"}

            list(threads.map(Puppet.keep_schedules, fleet))

            assert sql.states() == {"ready": outages}


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Paris", date(2027, 3, 28)),
        ("Europe/Paris", date(2027, 10, 31)),
        ("America/New_York", date(2027, 3, 14)),
        ("America/New_York", date(2027, 11, 7)),
    ],
)
@pytest.mark.parametrize("late", [0, 1, 45])
def test_a_fixed_hour_comes_once_a_day_when_clocks_change(cron, zone, change, late):
    days = [change + timedelta(days=n) for n in (-1, 0, 1)]
    now = datetime.combine(days[0], datetime.min.time(), ZoneInfo(zone)).astimezone(UTC)
    ticks = []
    for _ in days:
        ticks.append(next_tick(cron, zone, now))
        now = ticks[-1] + timedelta(minutes=late)

    assert [tick.astimezone(ZoneInfo(zone)).date() for tick in ticks] == days


def test_an_hourly_line_runs_in_both_of_the_repeated_hours():
    ticks = [datetime(2027, 10, 30, 22, 30, tzinfo=UTC)]
    for _ in range(5):
        ticks.append(next_tick("30 * * * *", "Europe/Paris", ticks[-1]))

    assert ticks == [ticks[0] + timedelta(hours=n) for n in range(6)]
