"""How many jobs a worker asks for, and which of its processes gets which."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

from queueworker.rules.job import JobKind
from queueworker.rules.pace import HORIZON, MAX_CLAIM

# What a job needs in order to start:
#   prefetch  a process, where it may wait behind other quick jobs
#   single    a process that is free now
#   alone     an empty worker
#   thread    a seat among a process's threads
#   task      a seat on a process's event loop
Mode = Literal["prefetch", "single", "alone", "thread", "task"]


@dataclass(frozen=True)
class Shape:
    processes: int
    seats: Mapping[Mode, int]  # in each process, for the modes that share one; empty if none does
    max_jobs: int


class Process(Protocol):
    @property
    def is_open(self) -> bool: ...  # it takes more jobs
    @property
    def in_turn(self) -> bool: ...  # it is running a handover of jobs one after another
    @property
    def prefetching(self) -> bool: ...  # and those are expected to be quick
    @property
    def handed_at(self) -> int: ...
    @property
    def jobs_run(self) -> int: ...
    @property
    def jobs(self) -> Collection[int]: ...  # ids
    @property
    def seats_taken(self) -> Mapping[Mode, int]: ...


P = TypeVar("P", bound=Process)


class Room(NamedTuple):
    limit: int = 0  # jobs in all
    free: int = 0  # processes
    threads: int = 0
    tasks: int = 0


class Speed(NamedTuple):
    """What the worker has lately seen of its quick jobs."""

    ahead: int  # how many of them a process gets through within the horizon
    largest_claim: int
    # They have waited much longer than run times explain, as when CPU is short. Then each claim is handed out whole
    # and at once, or most of it would have to go back.
    lagging: bool = False


def shape_of(processes: int, threads: int, tasks: int, max_jobs: int, kinds: Collection[JobKind]) -> Shape:
    """A setting for a kind of job that the app does not have changes nothing."""
    seats: dict[Mode, int] = {}
    if threads > 1 and not all(kind.is_async for kind in kinds):
        seats["thread"] = threads
    if (tasks > 1 or seats) and any(kind.is_async for kind in kinds):
        seats["task"] = tasks
    return Shape(processes, seats, max_jobs)


def mode_of(kind: JobKind, shape: Shape, is_quick: bool) -> Mode:
    policy = kind.policy
    if policy.alone:
        return "alone"
    if policy.at_most_once or kind.restart_after:  # it must not be killed with a neighbour, or leave one a bad process
        return "single"
    if shape.seats:
        shared: Mode = "task" if kind.is_async else "thread"
        return shared if shared in shape.seats else "single"
    # The claim frees a key that is unique until started.
    return "prefetch" if is_quick and not policy.unique_until_started else "single"


def demand(
    shape: Shape,
    processes: Sequence[Process],
    unassigned: Mapping[Mode, int],
    speed: Speed,
    now: int,
    *,
    can_add_process: bool = False,
) -> Room:
    """What to ask the database for. `unassigned` counts the jobs that are claimed and in no process yet."""
    in_hand = sum(unassigned.values())
    free = [] if in_hand else [process for process in processes if is_free(process)]
    if shape.seats:
        seats = {mode: max(0, _free_seats(shape, processes, mode) - unassigned.get(mode, 0)) for mode in shape.seats}
        total = 0 if unassigned.get("single") else sum(seats.values())
        # If no process is free, one can make way. Else a job that needs a whole one would block its queue.
        whole = len(free) or int(can_add_process and not in_hand and to_make_way(shape, processes) is not None)
        return Room(min(total, speed.largest_claim), min(whole, total), seats.get("thread", 0), seats.get("task", 0))
    if speed.lagging:
        wanted = sum(min(speed.ahead, jobs_left(shape, process)) for process in free)
    else:
        # A process that has been at its handover for long is in a slow job, and lining up more for it is no use.
        lately = now - HORIZON * 1e9
        slowed = sum(p.in_turn and not (p.prefetching and p.handed_at > lately) for p in processes)
        ahead = min(max(shape.processes - slowed, 0) * speed.ahead, 2 * speed.largest_claim)
        wanted = len(free) + ahead - in_hand if in_hand <= ahead // 2 else 0
    return Room(min(wanted, speed.largest_claim), len(free))


def hand_out_in_turn(shape: Shape, processes: Sequence[P], jobs: int, speed: Speed) -> tuple[P, int] | None:
    """The next process to get some of so many jobs, to run one after another, and how many it gets."""
    if not (free := [process for process in processes if is_free(process)]):
        return None
    most = speed.ahead if speed.lagging else max(1, speed.ahead // 2)
    return free[0], min(_share(jobs, len(free)), most, jobs_left(shape, free[0]))


def hand_out_shared(shape: Shape, processes: Sequence[P], mode: Mode, ids: Sequence[int]) -> tuple[P, list[int]] | None:
    """The next process to get some of these jobs, to run at once, and those that it gets.

    After a rescue or a failover a job can have the id of one that is still running. It needs another process.
    """
    sharing = [process for process in processes if process.is_open and not process.in_turn]
    in_worker = _free_seats(shape, processes, mode)
    for process in sorted(sharing, key=lambda process: len(process.jobs)):
        in_process = shape.seats[mode] - process.seats_taken.get(mode, 0)
        count = min(in_worker, in_process, _share(len(ids), len(sharing)), jobs_left(shape, process))
        if count > 0 and (chosen := [job_id for job_id in ids if job_id not in process.jobs][:count]):
            return process, chosen
    return None


def to_make_way(shape: Shape, processes: Sequence[P]) -> P | None:
    """The process to retire, so that a job can have its successor to itself. None if one is free or on its way."""
    if sum(p.is_open or p.in_turn for p in processes) < shape.processes or any(map(is_free, processes)):
        return None
    return min((p for p in processes if p.is_open and not p.in_turn), key=lambda p: len(p.jobs), default=None)


def is_free(process: Process) -> bool:
    return process.is_open and not process.in_turn and not process.jobs


def jobs_left(shape: Shape, process: Process) -> int:
    """Before max-jobs. A process that is already past it is waiting for a successor, and takes any number."""
    left = shape.max_jobs - process.jobs_run - len(process.jobs)
    return left if left > 0 else MAX_CLAIM


def _free_seats(shape: Shape, processes: Sequence[Process], mode: Mode) -> int:
    """In the whole worker, where retiring processes count too. A job with a process to itself takes all its seats."""
    each = shape.seats[mode]
    taken = sum(each if process.in_turn else process.seats_taken.get(mode, 0) for process in processes)
    usable = sum(each - p.seats_taken.get(mode, 0) for p in processes if p.is_open and not p.in_turn)
    return max(0, min(shape.processes * each - taken, usable))


def _share(jobs: int, processes: int) -> int:
    return -(-jobs // processes)
