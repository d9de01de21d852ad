"""A newcomer types what docs/operations/kubernetes.md prints, on a cluster that has never seen QueueWorker."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.chart.chart import CHART
from tests.cluster.cluster import ROOT, CommandFailed, Namespace, Operator, run
from tests.cluster.manual import CLUSTER, REGISTRY, Terminal, blocks, commands, open_console
from tests.cluster.prometheus import Prometheus
from tests.support.sql import Sql
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(400)

OWN_JOBS = """
from queueworker import App

app = App()


@app.job
def greet(name: str) -> None:
    print("Hello,", name)
"""


@pytest.fixture
def terminal(shop: Namespace, tmp_path: Path) -> Terminal:
    return Terminal(tmp_path, shop.name)


@pytest.fixture
def bare_cluster(shop: Namespace, operator: Operator) -> Iterator[None]:
    shop.kubectl("delete", "secret/shop-db")
    operator.uninstall()
    operator.kubectl("delete", "customresourcedefinition/queueworkers.queueworker.dev", f"namespace/{operator.name}")
    yield
    operator.install("--reset-values")


@pytest.fixture
def clone(terminal: Terminal) -> None:
    """The chart comes out of a package, so it works only if nothing that it needs lies outside."""
    shutil.copy(ROOT / "queueworker.yaml", terminal.folder)
    run("helm", "package", CHART, "--destination", terminal.folder)
    terminal.type("mkdir charts && tar --extract --file queueworker-*.tgz --directory charts")


def without_ages(table: str) -> list[list[str]]:
    return [line.split()[:-1] for line in table.splitlines()]


@pytest.mark.alone
def test_the_manual_leads_from_an_empty_cluster_through_an_oom_to_its_retry_and_its_alert(
    bare_cluster: None, clone: None, terminal: Terminal, shop: Namespace, dsn: str, sql: Sql, prometheus: Prometheus
) -> None:
    def look(command: str, expected: str) -> str:
        """A reader who is too quick looks again."""
        return wait_until(lambda: re.search(expected, terminal.type(command)), f"`{command}` to show {expected}")[0]

    for command in commands("Install"):
        terminal.type(command)

    *setup, get_pools = commands("A first pool")
    for command in setup:
        terminal.type(command.replace("postgresql://USER:PASSWORD@HOST/DATABASE", dsn))
    [printed] = blocks("A first pool", "text")
    wait_until(lambda: without_ages(terminal.type(get_pools)) == without_ages(printed), "the table in the manual")

    open_console(terminal)
    receipt, list_jobs, status, report, list_ooms, events, patch, wait, retry = commands("A first job")
    terminal.type(receipt)
    look(list_jobs, r"succeeded.*send_receipt")
    look(status, "3 workers")

    terminal.type(report)
    job_id = look(list_ooms, r"\d+(?=.*build_report)")
    look(events, rf"(JobOutOfMemory|OOMKilled).*[Jj]ob {job_id}\b")

    terminal.type(patch)
    terminal.type(wait)
    terminal.type(retry.replace("ID", job_id))
    assert sql.wait_for_end(int(job_id)).state == "succeeded"

    alert = f'ALERTS{{alertname="QueueWorkerOutOfMemory", alertstate="firing", pool="{shop.name}/reports"}}'
    prometheus.wait_for(alert, 1)


def test_an_image_built_as_the_manual_says_runs_its_own_jobs_and_the_command_line(
    terminal: Terminal, shop: Namespace, sql: Sql
) -> None:
    run(CLUSTER, "tag", "localhost/queueworker:0.1.0", f"{REGISTRY}/queueworker:0.1.0")
    [dockerfile], [pool] = blocks("Your own app", "dockerfile"), blocks("Your own app", "yaml")
    # The node has no route out, so the only requirement is one that the base image meets.
    files = {"Dockerfile": dockerfile, "myapp.yaml": pool, "requirements.txt": "psycopg\n", "myapp/jobs.py": OWN_JOBS}
    (terminal.folder / "myapp").mkdir()
    for name, text in files.items():
        (terminal.folder / name).write_text(text)

    for command in commands("Your own app"):
        terminal.type(command)

    def queueworker(arguments: str) -> str:
        """With no flags, no terminal and a read-only root."""
        return terminal.type(f"kubectl exec deploy/myapp -- queueworker {arguments}")

    now, later = (
        json.loads(queueworker(f"""enqueue myapp.jobs.greet '{{"name": "Ada"}}' --json {when}"""))["id"]
        for when in ("", "--delay=1h")
    )
    assert sql.wait_for_end(now).state == "succeeded"
    wait_until(lambda: "Hello, Ada" in shop.logs("myapp"), "the job's output")

    [pod] = shop.staying_pods("myapp")
    assert pod in queueworker("workers list")
    assert "problem" not in queueworker("doctor")
    with pytest.raises(CommandFailed, match="add --yes"):
        queueworker("jobs cancel --state=scheduled")
    queueworker("jobs cancel --state=scheduled --yes")
    assert sql.job(later).state == "cancelled"
