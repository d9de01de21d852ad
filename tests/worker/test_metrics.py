import re
import time

import pytest

from queueworker.rules.job import Outcome
from queueworker.runtime.supervisor.metrics import Metrics
from tests.chart.chart import ROOT


def test_every_series_of_a_pools_worker_names_the_pool(basic, sql, workers):
    worker = workers.start("basic", env={"QUEUEWORKER_POOL": "shop/mail"}).wait_until_ready()
    sql.wait_for_end(basic.fail.enqueue("no").id)

    series = [line for line in worker.get("/metrics")[1].splitlines() if not line.startswith("#")]

    assert any(line.startswith("queueworker_failures_total") for line in series)
    assert [line for line in series if 'pool="shop/mail"' not in line] == []


@pytest.mark.parametrize(("outcome", "counted"), [(Outcome.OOM_KILLED, 1), (Outcome.OOM_SUSPECT, 0)])
def test_an_oom_is_timed_even_if_no_job_is_blamed_for_it(outcome, counted):
    metrics, before = Metrics(["mail"]), time.time()
    value = metrics.registry.get_sample_value
    metrics.count_runs("mail", "send", Outcome.CRASHED, [1])
    assert value("queueworker_last_oom_timestamp_seconds") == value("queueworker_oom_runs_total") == 0

    metrics.count_runs("mail", "send", outcome, [1])

    assert value("queueworker_last_oom_timestamp_seconds") >= before
    assert value("queueworker_oom_runs_total") == counted


def test_the_runbooks_queries_find_a_failure(basic, sql, workers):
    basic.fail.enqueue("no")
    workers.drain("basic")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/operations/monitoring.md").read_text(), re.DOTALL)

    assert [len(sql.rows(query.replace("oom_killed", "exception"))) for query in queries] == [1, 1]
