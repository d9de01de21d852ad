import asyncio
import math
from unittest.mock import create_autospec

import pytest

from queueworker_operator.kube import status_writer
from queueworker_operator.kube.api import Kube
from tests.operator.samples import pool


def test_a_status_is_written_only_when_it_changes_and_a_count_waits_longer_than_a_condition(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    kube = create_autospec(Kube, instance=True)
    writer = status_writer.StatusWriter(kube)
    ready = {"conditions": [{"type": "Ready", "reason": "Ready", "message": ""}]}
    failing = {"conditions": [{"type": "Ready", "reason": "WorkerFailing", "message": ""}]}

    def write(at: float, stored: dict, status: dict) -> float:
        monkeypatch.setattr(status_writer, "monotonic", lambda: at)
        return asyncio.run(writer.write(pool(status=stored), status))

    assert write(0, {}, ready) == math.inf
    assert (write(1, ready, failing), write(1, ready, ready | {"replicas": 2})) == (1, 3)
    assert write(60, ready, ready) == math.inf
    assert kube.write_status.call_count == 1
