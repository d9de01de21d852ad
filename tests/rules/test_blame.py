import pytest

from queueworker.rules import flight_record
from queueworker.rules.blame import MemoryState, RunningJob, judge
from queueworker.rules.job import ClaimedJob, Outcome, Policy
from queueworker.rules.transitions import decide
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.units import MIB

WORKER = "0123456789abcdef"


def outcomes(growths, leftover=0, fresh=50, complete=True):
    """What becomes of running jobs that grew by these MiB under a limit of 400, and of one more that is not listed."""
    running = tuple(RunningJob(n, 30 * MIB, (30 + grew) * MIB) for n, grew in enumerate(growths, start=1))
    state = MemoryState(400 * MIB, (fresh + leftover + sum(growths)) * MIB, leftover * MIB, running, complete)
    return [judge(state, job_id, "pod a").outcome for job_id in range(1, len(growths) + 2)]


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ({"growths": [330]}, ["oom_killed", "not_started"]),
        ({"growths": [290]}, ["oom_killed", "not_started"]),
        ({"growths": [1, 325, 3]}, ["interrupted", "oom_killed", "interrupted", "not_started"]),
        ({"growths": [2, 78], "fresh": 300}, ["interrupted", "oom_killed", "not_started"]),
        ({"growths": [330], "complete": False}, ["oom_killed", "interrupted"]),
        # It was too fast to be seen, or the node ran out.
        ({"growths": [5]}, ["oom_suspect", "not_started"]),
        ({"growths": [210, 0]}, ["oom_suspect", "oom_suspect", "not_started"]),
        # Each of these might fit a clean worker.
        ({"growths": [300], "leftover": 30}, ["oom_suspect", "not_started"]),
        ({"growths": [260, 70]}, ["oom_suspect", "oom_suspect", "not_started"]),
        ({"growths": [45, 35], "fresh": 300}, ["oom_suspect", "oom_suspect", "not_started"]),
        ({"growths": [5], "complete": False}, ["oom_suspect", "oom_suspect"]),
        ({"growths": []}, ["not_started"]),
    ],
)
def test_who_is_blamed(situation, expected):
    assert outcomes(**situation) == expected


def test_a_small_job_on_a_node_that_ran_out_goes_back_free_even_from_an_isolation_run():
    run = judge(MemoryState(400 * MIB, 50 * MIB, 0, (RunningJob(1, 30 * MIB, 35 * MIB),)), 1, "pod a")

    after = decide(ClaimedJob(1, 1, "small", "default", isolate=True), run, Policy(alone=True))

    assert (after.failure_reason, after.attempts) == (None, 0)
    assert "the node may have run out" in after.error


# The runtime's own process, which enters the container ahead of the command, is the smaller one.
@pytest.mark.parametrize(("visitors", "size"), [(9 * MIB, "9Mi"), (620 * 1024, "1Mi")])
def test_a_job_that_a_visitor_pushed_over_is_not_blamed_however_often(visitors, size):
    state = MemoryState(256 * MIB, 244 * MIB, visitors, (RunningJob(1, 30 * MIB, 215 * MIB),), visitors=visitors)

    after = decide(ClaimedJob(1, 1, "big", "default", losses=2, isolate=True), judge(state, 1, "pod a"), Policy())

    assert (after.failure_reason, after.attempts, after.losses) == (None, 0, 2)
    assert f"{size} went to a command that was run in the container" in after.error


def test_a_record_of_the_first_release_still_convicts_its_hog():
    record = flight_record.parse(
        f"queueworker/1 worker={WORKER} limit=000512 used=000498 leftover=000003 more=0 "
        "jobs=000000000000002a:000031:000470,0000000000000000:000000:000000, end"
    )

    assert judge(record.memory, 42, "pod a").outcome is Outcome.OOM_KILLED


def test_the_record_reads_back_as_written_behind_the_runtimes_own_text(tmp_path):
    path = tmp_path / "termination-log"
    recorder = FlightRecorder(str(path), WORKER, 256 * MIB, slots=256)
    assert path.read_text() == ""

    recorder.begin()
    recorder.entry(3)[:] = flight_record.JOB % (2**63 - 1)
    recorder.note_memory(3, 2**63 - 1, 30 * MIB, 470 * MIB)
    recorder.note_memory(3, 7, 0, 0)  # a late sample of the job before
    recorder.note_usage(500 * MIB, 2 * MIB)
    recorder.note_limit(512 * MIB)
    recorder.note_unlisted_jobs(True)
    recorder.note_leftovers(MIB, dirty=True)

    assert path.stat().st_size <= 1024
    assert flight_record.parse(f"OOMKilled: {path.read_text()}") == flight_record.FlightRecord(
        WORKER,
        MemoryState(512 * MIB, 500 * MIB, 2 * MIB, (RunningJob(2**63 - 1, 30 * MIB, 470 * MIB),), False, MIB),
        True,
    )


def test_a_record_that_was_cut_short_is_not_used():
    whole = flight_record.blank(WORKER, MIB, 4).decode()
    assert flight_record.parse(whole)
    assert not any(flight_record.parse(whole[:length]) for length in range(whole.index(" end") + 4))


def test_a_hog_that_shares_its_id_with_another_running_job_convicts_neither():
    state = MemoryState(1000, 1000, 0, (RunningJob(1, 10, 900), RunningJob(1, 10, 20)))

    assert judge(state, 1, "a worker").outcome is Outcome.OOM_SUSPECT
