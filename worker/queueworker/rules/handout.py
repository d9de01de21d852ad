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

    ahead: int  # how many of them a process gets through in 80 ms
    largest_claim: int
    # Claimed jobs have lately waited over 120 ms for a process, as happens when CPU is short. The worker then claims
    # only for free processes, because jobs claimed further ahead would time out and go back to the queue.
    lagging: bool = False


def shape_of(processes: int, threads: int, tasks: int, max_jobs: int, kinds: Collection[JobKind]) -> Shape:
    """`threads` counts only if the app has a plain job, and `tasks` only if it has an async one."""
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
    # A neighbour's crash would fail an at_most_once job, and a restart_after job spoils the process for its neighbours.
    if policy.at_most_once or kind.restart_after:
        return "single"
    if shape.seats:
        shared: Mode = "task" if kind.is_async else "thread"
        return shared if shared in shape.seats else "single"
    # The claim frees the key of a job that is unique until started, so that job has to start at once.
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
        # Count a process that could be replaced as free, or a job that needs a whole one would block its queue.
        whole = len(free) or int(can_add_process and not in_hand and to_make_way(shape, processes) is not None)
        return Room(min(total, speed.largest_claim), min(whole, total), seats.get("thread", 0), seats.get("task", 0))
    if speed.lagging:
        wanted = sum(min(speed.ahead, jobs_left(shape, process)) for process in free)
    else:
        # A process that got its handover more than 80 ms ago is in a slow job, so nothing is lined up for it.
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
    """How many more jobs max-jobs allows. A process that is past it takes any number, until a successor has room."""
    left = shape.max_jobs - process.jobs_run - len(process.jobs)
    return left if left > 0 else MAX_CLAIM


def _free_seats(shape: Shape, processes: Sequence[Process], mode: Mode) -> int:
    """In the whole worker. Jobs in retiring processes take seats too, and a job with a process to itself takes all."""
    each = shape.seats[mode]
    taken = sum(each if process.in_turn else process.seats_taken.get(mode, 0) for process in processes)
    usable = sum(each - p.seats_taken.get(mode, 0) for p in processes if p.is_open and not p.in_turn)
    return max(0, min(shape.processes * each - taken, usable))


def _share(jobs: int, processes: int) -> int:
    return -(-jobs // processes)
