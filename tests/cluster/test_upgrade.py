"""The steps that CHANGELOG.md gives for taking pools from schema version 1 to 2."""

from pathlib import Path

from tests.cluster.cluster import ROOT, TRIALS_IMAGE, Namespace, run
from tests.docs.manual import blocks
from tests.support.sql import Sql
from tests.support.waiting import wait_until
from tests.upgrades.releases import version_1

OLD_IMAGE = "localhost/queueworker-trials:version-1"


def build_old_image(folder: Path) -> None:
    """/app is first on the import path, so the package there hides the installed one."""
    old = version_1(folder)
    (old.folder / "Dockerfile").write_text(f"FROM {TRIALS_IMAGE}\nCOPY queueworker /app/queueworker\n")
    run(ROOT / "tests/cluster/run", "build", OLD_IMAGE, old.folder)


def test_a_fixed_and_an_autoscaled_pool_are_paused_and_resume_with_the_new_image(
    shop: Namespace, sql: Sql, tmp_path: Path
) -> None:
    def enqueue() -> list[int]:
        return [sql.enqueue("shop.jobs.send_receipt", {"order_id": 1}, queue=pool) for pool in pools]

    def follow(step: str, **variables: str) -> None:
        run("env", f"NAMESPACE={shop.name}", *(f"{k}={v}" for k, v in variables.items()), "bash", "-euc", step)

    pause, resume = (block.text for block in blocks("CHANGELOG.md", "sh") if "kubectl" in block.text)
    pools = {"fixed": {"replicas": 1}, "autoscaled": {"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}}
    build_old_image(tmp_path)
    for pool, size in pools.items():
        shop.add_pool(pool, image=OLD_IMAGE, queues=[pool], **size)
    # The operator is already the new one. It cannot read version 1, and keeps a pod in each pool.
    # If it looks before the old workers have created their schema, it first reports that there is none.
    for pool in pools:
        wait_until(
            lambda pool=pool: "schema version 1" in shop.wait_for(pool, "SchemaNotReady"),
            f"pool {pool} to report schema version 1",
        )
    assert [sql.wait_for_end(job).state for job in enqueue()] == ["succeeded"] * 2

    follow(pause)
    assert shop.all("pods") == []
    waiting = enqueue()
    for pool in pools:
        follow(resume, POOL=pool, IMAGE=TRIALS_IMAGE)

    assert [sql.wait_for_end(job).state for job in waiting] == ["succeeded"] * 2
    for pool in pools:
        wait_until(lambda pool=pool: shop.conditions(pool).get("Ready") == "True", f"pool {pool} to be ready")
        assert set(shop.restarts(pool)) <= {0}
    assert {pod["spec"]["containers"][0]["image"] for pod in shop.all("pods")} == {TRIALS_IMAGE}
    assert sql.rows("SELECT * FROM queueworker.runs") == []
