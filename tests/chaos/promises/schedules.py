"""Schedules in code, with `cron` and with `every`, and those that are set at run time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from tests.apps.chaos import TICK_SECONDS
from tests.chaos.history import History
from tests.chaos.load import STANDING_SCHEDULES

NAMES = ("tick", "beat")
IN_CODE = [("tick", 0), ("beat", 0)]


def no_tick_comes_twice(history: History) -> Iterator[str]:
    """Each job needs a period of its own. A slow worker can add one just after its period has ended."""
    for schedule, times in _ticks(history).items():
        for (first, earlier), (last, later) in combinations(enumerate(times), 2):
            if later - earlier < (last - first - 2) * TICK_SECONDS:
                yield f"too many ticks of schedule {schedule} between {earlier} and {later}"
                break


def no_schedule_stops(history: History) -> Iterator[str]:
    """Each has ticked since the start of the load's last quarter."""
    ticks, calls = _ticks(history), history.calls("set schedule")
    if calls:
        since = calls[len(calls) * 3 // 4].began
        for schedule in [*IN_CODE, *(("tick", key) for key in STANDING_SCHEDULES)]:
            if not any(time > since for time in ticks[schedule]):
                yield f"schedule {schedule} has stopped"


def a_removed_schedule_ticks_no_more(history: History) -> Iterator[str]:
    ticks = _ticks(history)
    for call in history.kept_calls("remove schedule"):
        if any(time > call.ended for time in ticks["tick", call.key]):
            yield f"schedule {call.key} ticked after its removal"


def _ticks(history: History) -> dict[tuple[str, int], list[float]]:
    """When each schedule's jobs were enqueued. A schedule is known by its job's name and key."""
    times = defaultdict(list)
    for job in sorted(history.named(*NAMES), key=lambda job: job.created_at):
        times[job.name, job.key].append(job.created_at)
    return times


ALL = (no_tick_comes_twice, no_schedule_stops, a_removed_schedule_ticks_no_more)
