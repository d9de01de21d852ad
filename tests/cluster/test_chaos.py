"""The mixed load of tests/chaos on real pools under random faults. The seed fixes the choices, not the timing."""

import os
import time

import pytest

from tests.chaos.load import Load, wait_for_the_last_job
from tests.cluster.chaos_checker import ClusterChecker
from tests.cluster.chaos_stage import ClusterStage
from tests.cluster.cluster import OPERATOR, Namespace, Operator
from tests.support.sql import Sql

SEED = int(os.environ.get("CHAOS_SEED", "1"))
FAULTS = int(os.environ.get("CHAOS_FAULTS", "10"))
JOBS = int(os.environ.get("CHAOS_JOBS", "10000"))
LOADS_PER_FAULT = 2
SECONDS_BETWEEN_LOADS = 1


@pytest.mark.timeout(400 + 20 * FAULTS)
@pytest.mark.alone
def test_every_promise_holds_while_pods_are_deleted_rolled_and_run_out_of_memory(
    shop: Namespace, operator: Operator, sql: Sql, load_app
) -> None:
    load_app("chaos")
    load = Load(SEED)
    stage = ClusterStage(shop, operator, sql, load, SEED)
    stage.start()

    load.fill_the_rate(seconds=2 * FAULTS)
    for _ in range(FAULTS):
        for _ in range(LOADS_PER_FAULT):
            time.sleep(SECONDS_BETWEEN_LOADS)
            stage.tend()
            load.add(JOBS // FAULTS // LOADS_PER_FAULT)
        stage.strike()
    operator.kubectl("rollout", "status", f"deployment/{OPERATOR}")
    wait_for_the_last_job(stage, timeout=180 + 5 * FAULTS)
    stage.finish_rollouts()

    checker = ClusterChecker(stage, load)
    print(checker.summary())
    assert not (problems := checker.problems()), "\n".join(problems[:100])
    assert any(job.failure_reason == "oom_killed" for job in checker.history.jobs.values())
    assert "Traceback" not in operator.log()
