"""`control.fleet`: queues, workers, schedules, and recent runs and failures."""

from collections.abc import Collection
from dataclasses import dataclass, field

from queueworker.control.filters import check_limit
from queueworker.errors import NotFound
from queueworker.rules.health import QueueStatus, queue_status
from queueworker.rules.new_job import Enqueued
from queueworker.rules.schedules import check_schedule_name
from queueworker.rules.search import search_pattern
from queueworker.storage.connections.pool import Pool
from queueworker.storage.figures.stats import EXACT_UP_TO, QueueStats, exact_up_to
from queueworker.storage.people import failures, fleet, waits
from queueworker.storage.people.failures import FailureGroup, Failures
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.storage.people.waits import Held
from queueworker.storage.schedules import listing, ticks
from queueworker.storage.schedules.listing import ScheduleInfo
from queueworker.storage.workers import activity
from queueworker.storage.workers.activity import Sample
from queueworker.text import storable
from queueworker.units import Duration, parse_duration


@dataclass(frozen=True, kw_only=True)
class QueueInfo(QueueStats):
    """A queue's counts and status.

    `waiting` and `scheduled` are the autoscaler's figures, which leave out `parked` and `dependent` jobs. `by_state`
    includes them, and so agrees with `control.list(state=…)`.
    """

    name: str
    workers: int  # that take jobs from it
    stopping_workers: int = 0  # that only finish the jobs they have, before they leave or restart
    overdue_schedule: bool = False
    status: QueueStatus = "idle"
    exact_up_to: int = EXACT_UP_TO
    parked: int = 0  # ready jobs that wait for a limit
    dependent: int = 0  # scheduled jobs that wait for other jobs
    prefetched: int = 0  # at least this many of the running jobs are claimed, but have not started
    by_state: dict[str, int] = field(default_factory=dict)  # ready, running, scheduled and failed
    estimated: tuple[str, ...] = ()  # the states whose counts are estimates

    def is_estimate(self, count: int) -> bool:
        """Whether a count of this size, such as `waiting`, comes from a sample."""
        return count > self.exact_up_to


class Fleet:
    """Queues, workers and schedules. Get one as `app.control.fleet`."""

    def __init__(self, pool: Pool) -> None:
        self._call = pool.call

    def queue_names(self) -> list[str]:
        """The queues that have jobs, workers, schedules or recent runs, or are paused. At most 1,000."""
        return self._call(fleet.queue_names)

    def queues(self) -> list[QueueInfo]:
        """Each queue's counts and status, in order of name."""
        names = self.queue_names()
        stats, held = self._call(waits.counts, names)
        overdue = self._call(listing.overdue_queues, names)
        taking, stopping = self._call(fleet.workers_by_queue)

        def info(name: str) -> QueueInfo:
            counts, others, exact = stats[name], held[name], exact_up_to(len(names))
            needs_worker = bool(counts.waiting or counts.running or others.parked or name in overdue)
            return QueueInfo(
                **vars(counts),
                name=name,
                workers=taking[name],
                stopping_workers=stopping[name],
                overdue_schedule=name in overdue,
                status=queue_status(paused=counts.paused, workers=taking[name], needs_worker=needs_worker),
                exact_up_to=exact,
                parked=others.parked,
                dependent=others.dependent + others.successors,
                prefetched=others.prefetched,
                by_state=_by_state(counts, others),
                estimated=_estimated_states(counts, others, exact),
            )

        return [info(name) for name in names]

    def workers(self) -> list[WorkerInfo]:
        """The live ones, and those that were lost within the hour or still hold jobs."""
        return self._call(fleet.workers)

    def live_workers(self, names: Collection[str] = ()) -> list[WorkerInfo]:
        """The live workers with these names, ids or pools, or else all. Raises NotFound for an unknown name."""
        live = [worker for worker in self.workers() if worker.alive]
        if unknown := set(names) - {label for worker in live for label in (worker.name, worker.id, worker.pool)}:
            raise NotFound(f"no live worker or pool is named {min(unknown)!r}; `queueworker workers list` shows them")
        return [worker for worker in live if not names or {worker.name, worker.id, worker.pool} & set(names)]

    def restart_workers(self, names: Collection[str] = ()) -> list[WorkerInfo]:
        """Have the workers with these names, ids or pools, or else all, finish their jobs and import the app anew."""
        chosen = self.live_workers(names)
        self._call(fleet.request_restart, [worker.id for worker in chosen])
        return chosen

    def not_yet_restarted(self, asked: Collection[WorkerInfo]) -> list[WorkerInfo]:
        """Of the workers that `restart_workers` returned, those that are not back yet under their name."""
        old = {worker.id for worker in asked}
        back = {worker.name for worker in self.live_workers() if worker.id not in old}
        return [worker for worker in asked if worker.name not in back]

    def schedules(
        self, *, prefix: str = "", after: str = "", limit: int = 1000, in_code: bool | None = None
    ) -> list[ScheduleInfo]:
        """All schedules in code, and then up to `limit` that were set at run time, in order of name.

        For the next page, give the last name as `after`. `in_code=True` or `False` gives only one of the two kinds.
        """
        prefix, after, limit = storable(prefix), storable(after), min(check_limit(limit), 2**62)
        found = [] if after or in_code is False else self._call(listing.in_code, prefix)
        return found if in_code else found + self._call(listing.set_at_run_time, prefix, after, limit)

    def schedule_page(self, *, prefix: str, after: str, limit: int) -> tuple[list[ScheduleInfo], str | None]:
        """As `schedules`, and also the `after` of the next page, or None on the last."""
        found = self.schedules(prefix=prefix, after=after, limit=limit + 1)
        if sum(not schedule.in_code for schedule in found) <= limit:
            return found, None
        return found[:-1], found[-2].name

    def run_schedule(self, name: str, *, in_code: bool | None = None) -> int:
        """Enqueue the schedule's job now, and return the job's id. The next tick stays as it is.

        If two schedules share the name, this runs the one that was set at run time, unless `in_code` is True.
        """
        return self.tick_by_hand(name, in_code=in_code).id

    def tick_by_hand(self, name: str, *, in_code: bool | None = None) -> Enqueued[object]:
        """As `run_schedule`, but returns `.id` and `.duplicate`, which is true if a unique job was there already."""
        if job := self._call(ticks.tick_by_hand, check_schedule_name(name), in_code=in_code):
            return job
        raise NotFound(f"there is no schedule {name!r}; `queueworker schedules` lists them")

    def activity(self, span: Duration = "1h", *, steps: int = 60, queue: str | None = None) -> list[Sample]:
        """Runs over time, up to a day back, in steps of ten seconds or a multiple."""
        seconds = min(max(parse_duration(span), activity.PERIOD), 86400)
        return self._call(activity.series, seconds, max(steps, 1), queue and storable(queue))

    def failures(self, *, queue: str | None = None, search: str | None = None) -> Failures:
        """Failed jobs by name and cause. A group's `name`, `reason` and `error_type` are the filter for its jobs."""
        return self._call(failures.failures, queue and storable(queue), search_pattern(storable(search or "")))

    def failure_groups(self, *, queue: str | None = None, search: str | None = None) -> list[FailureGroup]:
        """Only the `.groups` of `failures`."""
        return self.failures(queue=queue, search=search).groups


def _by_state(counts: QueueStats, others: Held) -> dict[str, int]:
    """From the autoscaler's counts to the number of jobs that a list shows in each state."""
    return {
        "ready": max(0, counts.waiting + others.parked - others.expired - others.successors),
        "running": counts.running,
        "scheduled": counts.scheduled + others.dependent + others.successors,
        "failed": counts.failed,
    }


def _estimated_states(counts: QueueStats, others: Held, exact: int) -> tuple[str, ...]:
    is_estimate = {
        "ready": counts.waiting + counts.running > exact or others.sampled,
        "scheduled": max(counts.scheduled, others.dependent) > exact,
        "failed": counts.failed > exact,
    }
    return tuple(state for state in is_estimate if is_estimate[state])
