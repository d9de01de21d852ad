"""However a pool's template wraps the worker, a deleted pod finishes its jobs and takes no other."""

from urllib.parse import urlsplit

import pytest

from tests.cluster.cluster import PROXY, TRIALS_IMAGE, Manifest, Namespace
from tests.cluster.ooms import GATE, open_gate, wait_for_jobs_at_gate
from tests.support.sql import Sql
from tests.support.waiting import wait_until

# Like tini, it has no handler for SIGTERM: it blocks the signal, waits for it and passes it on.
INIT = """
import signal, subprocess, sys
child = subprocess.Popen(sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
while child.poll() is None:
    if signal.sigtimedwait([signal.SIGTERM], 0.1):
        child.terminate()
"""
WRAPPERS = {
    "init": ["python", "-c", INIT, "queueworker", "work"],
    "deaf-shell": ["sh", "-c", "queueworker work; echo stopped"],
    "hasty-shell": ["sh", "-c", "trap exit TERM; queueworker work & wait"],
}


def behind_a_proxy(dsn: str) -> list[Manifest]:
    url = urlsplit(dsn)
    variables = {
        "QUEUEWORKER_DSN": dsn.replace(f"{url.hostname}:{url.port}", "$(PROXY)"),
        "PROXY": "127.0.0.1:6432",
    }
    command = ["python", "-c", PROXY, "6432", url.hostname, str(url.port)]
    return [
        {"name": "worker", "env": [{"name": name, "value": value} for name, value in variables.items()]},
        {"name": "proxy", "image": TRIALS_IMAGE, "command": command},
    ]


def test_a_deleted_pod_drains_under_any_wrapper_and_keeps_its_sidecar_meanwhile(
    shop: Namespace, sql: Sql, dsn: str
) -> None:
    pools = {name: [{"name": "worker", "command": command}] for name, command in WRAPPERS.items()}
    pools["proxied"] = behind_a_proxy(dsn)
    for pool, containers in pools.items():
        shop.add_pool(pool, queues=[pool], threads=2, memory="256Mi", template={"spec": {"containers": containers}})
    for pool in pools:
        shop.wait_for(pool, "Ready")
    sql.rows("SELECT pg_advisory_lock(%s)", GATE)
    running = [sql.enqueue("trials.wait", {"gate": GATE}, queue=pool) for pool in pools]
    wait_for_jobs_at_gate(sql, len(pools))

    for pool in pools:
        shop.change_pool(pool, paused=True)
    for pool in pools:
        wait_until(lambda pool=pool: "s to finish" in shop.logs(pool), f"the worker of {pool} to get the signal")
    later = [sql.enqueue("shop.jobs.send_receipt", {"order_id": 1}, queue=pool) for pool in pools]
    wait_for_jobs_at_gate(sql, len(pools))
    open_gate(sql)

    wait_until(lambda: not shop.all("pods"), "the pods to go")
    assert {(sql.job(job).state, sql.job(job).attempts) for job in running} == {("succeeded", 1)}
    assert {sql.job(job).state for job in later} == {"ready"}


@pytest.mark.parametrize("start", ["exec queueworker work", "queueworker work; echo stopped"])
def test_a_pod_that_is_told_to_stop_before_its_worker_can_hear_it_still_stops(shop: Namespace, start: str) -> None:
    slow_start = {"name": "worker", "command": ["sh", "-c", f"sleep 3; {start}"]}
    shop.add_pool("mail", template={"spec": {"containers": [slow_start]}})
    with shop.watch("pods") as pods:
        next(pod for pod in pods if pod["status"]["phase"] == "Running")

    shop.change_pool("mail", paused=True)

    # One that missed the signal would take jobs for the ten minutes of its grace period.
    wait_until(lambda: not shop.pods("mail"), "the pod to go")
