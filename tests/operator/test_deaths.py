import pytest

from queueworker.rules.job import ClaimedJob
from queueworker.storage.workers.oom import Settlement
from queueworker_operator.pool import Manifest
from queueworker_operator.rules.deaths import deaths, describe, has_to_go, is_held_back_by_ooms, oom_deaths
from tests.operator.samples import ended, pod

FIRST, SECOND = "a" * 16, "b" * 16


def test_a_death_is_the_same_one_in_state_and_later_in_last_state() -> None:
    [just_now] = oom_deaths(pod(state=ended()))
    [after_restart] = oom_deaths(pod(state={"running": {}}, lastState=ended()))

    assert just_now == after_restart
    assert (just_now.pod_uid, just_now.record.worker_id) == ("pod-uid", FIRST)


def test_two_deaths_of_one_pod_are_told_apart() -> None:
    older, newer = oom_deaths(pod(lastState=ended(FIRST), state=ended(SECOND)))

    assert older.identity != newer.identity


@pytest.mark.parametrize(
    "termination",
    [
        pytest.param(ended(exitCode=0), id="a clean exit after a job process was killed earlier"),
        pytest.param(ended(exitCode=143), id="SIGTERM after a job process was killed earlier"),
        pytest.param(ended(reason="Error", job=7, used=243), id="killed by a probe, just short of the limit"),
        pytest.param(ended(reason="Error", used=256), id="killed while idle, with the figure of an earlier job"),
        pytest.param(ended(reason="Error", job=7, used=256, limit=0), id="killed with no limit to compare with"),
        pytest.param(ended(reason="Error", job=7, used=256, exitCode=1), id="a crash at the limit"),
        pytest.param(ended(reason="ContainerStatusUnknown", job=7, used=256), id="the node lost the container"),
        pytest.param(ended(message="Traceback (most recent call last):"), id="no flight record"),
    ],
)
def test_other_endings_blame_no_job(termination: Manifest) -> None:
    assert oom_deaths(pod(state=termination)) == []


def test_an_oom_while_draining_counts_but_the_kill_at_the_end_of_the_grace_period_does_not() -> None:
    assert oom_deaths(pod(state=ended(), metadata={"deletionTimestamp": "2030-01-01T12:05:00Z"}))
    assert not oom_deaths(pod(state=ended(), metadata={"deletionTimestamp": "2030-01-01T12:00:00Z"}))


def test_a_kill_at_the_memory_limit_is_an_oom_although_the_runtime_calls_it_an_error() -> None:
    seen = pod(state=ended(reason="Error", job=7, used=244), restartCount=1)

    [death] = oom_deaths(seen)

    assert [job.id for job in death.record.running] == [7]
    assert is_held_back_by_ooms(seen)


def test_an_error_at_the_memory_limit_blames_no_job_if_the_pod_was_being_deleted_or_evicted() -> None:
    killed = ended(reason="Error", job=7, used=256)
    deleted, evicted = pod(state=killed, metadata={"deletionTimestamp": "2030-01-01T12:05:00Z"}), pod(state=killed)
    evicted["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]

    assert oom_deaths(deleted) == oom_deaths(evicted) == []


def test_a_sidecars_oom_is_not_the_workers() -> None:
    assert oom_deaths(pod(name="proxy", state=ended())) == []


BACK_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


@pytest.mark.parametrize(
    ("seen", "is_replaced"),
    [
        pytest.param(pod(state=BACK_OFF, lastState=ended(job=7)), True, id="in back-off after a job's OOM"),
        pytest.param(pod(state=ended(job=7), restartCount=1), True, id="about to be"),
        pytest.param(pod(state=ended(job=7), restartCount=0), False, id="the first restart is at once"),
        pytest.param(pod(state={"running": {}}, lastState=ended(job=7)), False, id="running again"),
        pytest.param(pod(state=BACK_OFF, lastState=ended()), False, id="too big without a job"),
        pytest.param(pod(state=BACK_OFF, lastState=ended(message="")), False, id="too big to start"),
        pytest.param(
            pod(state=ended(reason="Error"), lastState=ended(job=7), restartCount=1), False, id="crashed since"
        ),
    ],
)
def test_a_pod_is_replaced_only_when_a_new_one_would_do_better(seen: Manifest, is_replaced: bool) -> None:
    assert is_held_back_by_ooms(seen) == is_replaced


def test_the_report_names_the_culprit_and_stays_short() -> None:
    [death] = oom_deaths(pod(state=ended()))
    hog, *others = (ClaimedJob(number, 1, "report", "reports") for number in range(1, 502))

    report = describe(death, Settlement(failed={"oom_killed": [hog]}, returned=others))

    assert report.startswith("Pod mail-1 ran out of memory. Failed as oom_killed: job 1 (report). Returned free")
    assert report.endswith("job 6 (report) and 495 more.")


def test_an_evicted_pod_is_a_death_with_the_kubelets_words_and_no_oom_whatever_its_container_says() -> None:
    evicted = pod(state=ended(job=7))
    evicted["status"] |= {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "}

    [death] = deaths(evicted)

    assert describe(death, Settlement()) == "Pod mail-1 was evicted: The node was low on resource: memory."
    assert has_to_go(evicted)


def test_an_eviction_that_has_been_cleared_away_is_no_news_to_the_next_leader() -> None:
    evicted = pod(state=ended())
    evicted["status"] |= {"phase": "Failed", "reason": "Evicted"}
    cleared = evicted | {"metadata": evicted["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}

    assert [death.always_report for death in deaths(evicted) + deaths(cleared)] == [True, False]


@pytest.mark.parametrize(
    ("phase", "state", "is_settled"),
    [
        pytest.param("Failed", ended(reason="Error", job=7), True, id="killed by a drain"),
        pytest.param("Running", {"running": {}}, False, id="still draining"),
        pytest.param("Failed", {"running": {}}, False, id="its node has gone silent"),
    ],
)
def test_a_disrupted_pod_is_settled_only_when_its_worker_is_known_to_be_dead(
    phase: str, state: Manifest, is_settled: bool
) -> None:
    disrupted = pod(state=state)
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI", "message": "Evicting"}
    disrupted["status"] |= {"phase": phase, "conditions": [condition]}

    assert len(deaths(disrupted)) == is_settled


def test_a_pod_whose_last_worker_left_it_dirty_has_to_go_although_a_new_one_is_running() -> None:
    clean = ended(reason="Error", exitCode=1)
    dirty = ended(reason="Error", exitCode=1, message=clean["terminated"]["message"].replace("dirty=0", "dirty=1"))

    assert [has_to_go(pod(state={"running": {}}, lastState=each)) for each in (clean, dirty)] == [False, True]
