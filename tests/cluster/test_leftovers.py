"""What no running job owns fails no job: a command run in the pod, files in memory, a neighbour's files on disk."""

from contextlib import suppress

import pytest

from tests.cluster.cluster import CommandFailed, Namespace
from tests.cluster.ooms import GATE, add_small_pool, open_gate, start_sleepers, wait_for_jobs_at_gate
from tests.support.sql import Sql
from tests.support.waiting import wait_until


def hold(sql: Sql, megabytes: int, **more: object) -> int:
    return sql.enqueue("trials.hold", {"megabytes": megabytes, **more}, queue="reports")


def messages(shop: Namespace, reason: str) -> list[str]:
    events = shop.all("events", f"fieldSelector=involvedObject.kind=QueueWorker,reason={reason}")
    return [event["message"] for event in events]


def test_a_visitor_and_files_in_dev_shm_fail_only_the_job_that_does_not_fit_a_clean_pod(
    shop: Namespace, sql: Sql
) -> None:
    add_small_pool(shop, "reports", guard=True, concurrency=1)
    shop.wait_for("reports", "Ready")
    [first_pod] = shop.staying_pods("reports")

    # The second visit is to the isolation run.
    sql.rows("SELECT pg_advisory_lock(%s)", GATE)
    visited = hold(sql, 180, gate=GATE)  # a clean pod has room for 183 MiB, and the visitor takes more than the rest

    def visit_until_stopped(runs: int) -> None:
        while len(sql.outcomes(visited)) < runs:  # on a busy machine, a visit can be over before the guard has looked
            with suppress(CommandFailed):
                shop.kubectl("exec", first_pod, "--", "queueworker", "doctor")
            with suppress(AssertionError):
                wait_until(lambda: len(sql.outcomes(visited)) >= runs, timeout=10)

    for runs in 1, 2:
        wait_for_jobs_at_gate(sql, runs)  # the session of a killed run goes on waiting
        visit_until_stopped(runs)
    assert sql.outcomes(visited) == ["oom_suspect"] * 2
    open_gate(sql)
    assert (sql.wait_for_end(visited).state, sql.job(visited).attempts) == ("succeeded", 1)
    assert shop.staying_pods("reports") == {first_pod}

    hold(sql, 0, files=63)
    fitting = [hold(sql, 150) for _ in range(4)]
    assert [sql.wait_for_end(job).state for job in fitting] == ["succeeded"] * 4
    [replaced] = wait_until(lambda: messages(shop, "PodReplaced"), "the Event")
    assert first_pod in replaced
    assert sql.job(fitting[-1]).worker != first_pod

    greedy = sql.wait_for_end(hold(sql, 170, files=63))
    assert (greedy.failure_reason, sql.outcomes(greedy.id)) == ("oom_killed", ["oom_suspect", "oom_killed"])


@pytest.mark.timeout(240)
def test_a_job_that_fills_its_pods_disk_fails_as_evicted_and_its_neighbour_succeeds(shop: Namespace, sql: Sql) -> None:
    # The kubelet measures a container's own files every ten seconds, and a volume such as /tmp only once a minute.
    worker = {
        "name": "worker",
        "resources": {"limits": {"ephemeral-storage": "20Mi"}},
        "securityContext": {"readOnlyRootFilesystem": False},
    }
    add_small_pool(shop, "reports", guard=True, template={"spec": {"containers": [worker]}})
    shop.wait_for("reports", "Ready")
    [neighbour] = start_sleepers(sql, 1)
    sql.rows("SELECT pg_advisory_lock(%s)", GATE + 1)

    filler = hold(sql, 0, gate=GATE + 1, files=30, folder="/var/tmp")
    wait_until(lambda: sql.outcomes(neighbour), "the first eviction")
    sql.rows("SELECT pg_advisory_unlock(%s)", GATE)

    failed = sql.wait_for_end(filler)
    assert (failed.failure_reason, sql.outcomes(filler)) == ("evicted", ["evicted", "evicted"])
    assert "ephemeral local storage usage exceeds the total limit of containers 20Mi" in failed.error
    assert (sql.wait_for_end(neighbour).state, sql.outcomes(neighbour)) == ("succeeded", ["evicted"])
    wait_until(lambda: f"Failed as evicted: job {filler} " in str(messages(shop, "Evicted")), "the Event")
    shop.change_pool("reports", paused=True)
    shop.wait_for("reports", "Paused")
    wait_until(lambda: not shop.pods("reports"), "the evicted pods to be cleared away")
