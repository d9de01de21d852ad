from dataclasses import dataclass, field

import pytest

from queueworker.rules.handout import (
    Room,
    Shape,
    Speed,
    demand,
    hand_out_in_turn,
    hand_out_shared,
    mode_of,
    shape_of,
    to_make_way,
)
from queueworker.rules.job import JobKind, Limit, Policy

NOW = 10**12
IN_TURN = Shape(2, {}, max_jobs=1000)
SHARED = Shape(2, {"thread": 4, "task": 10}, max_jobs=1000)
SLOW, QUICK = Speed(ahead=1, largest_claim=1000), Speed(ahead=100, largest_claim=1000)


@dataclass
class Process:
    is_open: bool = True
    in_turn: bool = False
    prefetching: bool = False
    handed_at: int = NOW
    jobs_run: int = 0
    jobs: set = field(default_factory=set)
    seats_taken: dict = field(default_factory=dict)


def sharing(threads=0, tasks=0, **fields):
    return Process(jobs=set(range(threads + tasks)), seats_taken={"thread": threads, "task": tasks}, **fields)


def kind(is_async=False, restart_after=False, **policy):
    return JobKind(Policy(**policy), is_async, restart_after)


@pytest.mark.parametrize(
    ("threads", "tasks", "kinds", "seats"),
    [
        (1, 1, [False, True], {}),
        (8, 1, [True], {}),
        (1, 50, [False], {}),
        (1, 50, [False, True], {"task": 50}),
        (8, 1, [False, True], {"thread": 8, "task": 1}),
    ],
)
def test_only_kinds_of_job_that_the_app_has_get_seats(threads, tasks, kinds, seats):
    assert shape_of(2, threads, tasks, 0, list(map(kind, kinds))).seats == seats


@pytest.mark.parametrize(
    ("job", "in_turn", "shared"),
    [
        (kind(), "prefetch", "thread"),
        (kind(is_async=True), "prefetch", "task"),
        (kind(limit=Limit(1)), "prefetch", "thread"),
        (kind(unique_until_started=True), "single", "thread"),
        (kind(at_most_once=True), "single", "single"),
        (kind(restart_after=True), "single", "single"),
        (kind(alone=True), "alone", "alone"),
    ],
)
def test_what_a_quick_job_needs_in_order_to_start(job, in_turn, shared):
    assert (mode_of(job, IN_TURN, True), mode_of(job, SHARED, True)) == (in_turn, shared)


def test_quick_jobs_are_claimed_ahead_until_half_of_those_are_left():
    processes = [Process(in_turn=True, prefetching=True)] * 2

    assert [demand(IN_TURN, processes, {"prefetch": n}, QUICK, NOW).limit for n in (0, 100, 101)] == [200, 100, 0]


def test_nothing_is_lined_up_behind_a_process_that_has_met_a_slow_job():
    stuck = Process(in_turn=True, prefetching=True, handed_at=NOW - 10**9)

    assert demand(IN_TURN, [stuck, stuck], {}, QUICK, NOW) == Room()
    assert demand(IN_TURN, [stuck, Process()], {}, QUICK, NOW) == Room(limit=101, free=1)


def test_a_lagging_worker_claims_only_what_its_free_processes_can_still_run():
    processes = [Process(jobs_run=990), Process(in_turn=True, prefetching=True)]

    assert demand(IN_TURN, processes, {}, QUICK._replace(lagging=True), NOW) == Room(limit=10, free=1)


def test_seats_are_counted_by_kind_and_those_of_a_retiring_process_stay_taken():
    processes = [sharing(threads=3, is_open=False), sharing(threads=4, tasks=2), Process()]

    assert demand(SHARED, processes, {}, SLOW, NOW) == Room(limit=19, free=1, threads=1, tasks=18)
    assert hand_out_shared(SHARED, processes, "thread", [7, 8, 9]) == (processes[2], [7])


def test_nothing_is_claimed_for_the_seats_of_a_process_that_is_not_there():
    assert demand(SHARED, [Process(is_open=False)], {}, SLOW, NOW) == Room()


def test_a_job_with_a_process_to_itself_takes_all_its_seats():
    assert demand(SHARED, [Process(in_turn=True), sharing(4, 10)], {}, SLOW, NOW) == Room()


def test_one_job_that_needs_a_whole_process_is_claimed_if_another_process_can_start():
    processes = [sharing(threads=3), sharing(threads=1)]

    def whole(unassigned, can_add):
        return demand(SHARED, processes, unassigned, SLOW, NOW, can_add_process=can_add).free

    assert (whole({}, True), whole({}, False), whole({"single": 1}, True)) == (1, 0, 0)


def test_the_least_busy_process_makes_way_unless_one_is_free_or_on_its_way():
    busy, calm = sharing(threads=3), sharing(threads=1)

    assert to_make_way(SHARED, [busy, calm]) is calm
    assert to_make_way(SHARED, [busy, Process(in_turn=True)]) is busy
    assert to_make_way(SHARED, [busy, Process()]) is None
    assert to_make_way(SHARED, [busy, sharing(threads=1, is_open=False)]) is None
    assert to_make_way(SHARED, [Process(in_turn=True)] * 2) is None


def test_a_job_does_not_join_a_running_one_that_has_its_id():
    process = sharing(tasks=1)

    assert hand_out_shared(SHARED, [process], "task", [0, 5]) == (process, [5])
    assert hand_out_shared(SHARED, [process], "task", [0]) is None


def test_free_processes_share_a_claim_and_none_goes_past_max_jobs():
    fresh, worn = Process(), Process(jobs_run=997)

    assert hand_out_in_turn(IN_TURN, [fresh, worn], 20, QUICK) == (fresh, 10)
    assert hand_out_in_turn(IN_TURN, [worn, fresh], 20, QUICK) == (worn, 3)
    assert hand_out_in_turn(IN_TURN, [Process(is_open=False)], 20, QUICK) is None
