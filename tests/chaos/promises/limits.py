"""Concurrency limits, rate limits and fairness."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from tests.apps.chaos import CONCURRENCY_LIMIT, RATE_PER_SECOND
from tests.chaos.history import History, Job

SHARE_PLACES = ("limited", "limited_async")
NEED_A_PLACE = (*SHARE_PLACES, "one_per_key")
SHARE_A_RATE = ("rated", "rated_too")


def the_concurrency_limits_hold(history: History) -> Iterator[str]:
    yield from _over_the_limit(history, history.named(*SHARE_PLACES), CONCURRENCY_LIMIT)
    keyed = history.named("one_per_key")
    for key in {job.key for job in keyed}:
        yield from _over_the_limit(history, [job for job in keyed if job.key == key], 1)


def _over_the_limit(history: History, jobs: list[Job], limit: int) -> Iterator[str]:
    runs = [run for run in history.kept_runs(*jobs) if run.end and not history.was_frozen(run)]
    running = 0
    for time, change in sorted([*((run.start, 1) for run in runs), *((run.end, -1) for run in runs)]):
        if (running := running + change) > limit:
            yield f"concurrency limit broken at {time}: {running} runs of {jobs[0].name}"


def the_rate_limit_holds(history: History) -> Iterator[str]:
    """The limit counts claims, and a start comes a little later. So one second's worth may slip into the next."""
    starts = sorted(
        run.start for run in history.kept_runs(*history.named(*SHARE_A_RATE)) if not history.was_frozen(run)
    )
    for index, start in enumerate(starts):
        if bisect_left(starts, start + 10) - index > 11 * RATE_PER_SECOND:
            yield f"rate limit broken at {start}"


def a_newcomer_does_not_wait_for_the_crowd(history: History) -> Iterator[str]:
    """Each round enqueues a crowd with the key 0, and then one job with a new key.

    A fault can hold up any job after its claim. So this only asks that a third of the newcomers start before half of
    their crowd has. Without turns, next to none would.
    """
    crowds, newcomers = defaultdict(list), {}
    for job in history.named("fair"):
        if runs := history.runs(job):
            if job.key:
                newcomers[job.mark] = runs[0].start
            else:
                crowds[job.mark].append(runs[0].start)
    late = [mark for mark, start in newcomers.items() if crowds[mark] and start > median(crowds[mark])]
    if len(late) > len(newcomers) * 2 / 3:
        yield f"unfair: the newcomer waited for the crowd in {len(late)} of {len(newcomers)} rounds"


ALL = (the_concurrency_limits_hold, the_rate_limit_holds, a_newcomer_does_not_wait_for_the_crowd)
