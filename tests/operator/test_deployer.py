import asyncio
from unittest.mock import create_autospec

import pytest

from queueworker_operator.databases.shared import Databases, SharedDatabase
from queueworker_operator.kube.api import Kube
from queueworker_operator.loop import deployer
from queueworker_operator.rules.deployment import build_deployment
from tests.operator.samples import pool
from tests.support.waiting import DEADLINE


def test_a_pool_shrinks_although_its_database_never_says_which_pods_are_busy(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(deployer, "BUSY_PODS_TIMEOUT", 0.01)
    kube, databases, database = (create_autospec(kind, instance=True) for kind in (Kube, Databases, SharedDatabase))
    kube.get_deployment.return_value = build_deployment(pool(), 3, None)
    kube.apply_deployment.side_effect = lambda _, manifest: manifest
    databases.of.return_value = database

    async def hang(_: object) -> None:
        await asyncio.Event().wait()

    database.run.side_effect = hang
    deploying = deployer.Deployer(kube, databases).deploy(pool(replicas=1), None, None)

    deployment, refusal = asyncio.run(asyncio.wait_for(deploying, DEADLINE))

    assert (deployment["spec"]["replicas"], refusal) == (1, None)
