import asyncio
from unittest.mock import AsyncMock

from queueworker_operator.kube.api import Kube
from queueworker_operator.pool import PoolKey


def test_a_pods_empty_label_names_no_pool() -> None:
    client = AsyncMock()
    client.call_api.return_value.status = 200
    client.call_api.return_value.read.return_value = b'{"kind": "QueueWorkerList", "metadata": {}, "items": []}'

    assert asyncio.run(Kube(client).get_pool(PoolKey("shop", ""))) is None
