"""The metrics, the manual, the alerts and the dashboard agree on names."""

import re

from queueworker.runtime.supervisor.metrics import Metrics
from queueworker_operator.loop.election import Unopposed
from queueworker_operator.loop.metrics import PoolCollector
from tests.chart.chart import ALERTS, DASHBOARD_QUERIES, ROOT

MANUAL = (ROOT / "docs/operations/monitoring.md").read_text()

SERVED = {
    family.name.removeprefix("queueworker_") + ("_total" if family.type == "counter" else "")
    for family in [*Metrics([]).registry.collect(), *PoolCollector({}, Unopposed()).collect()]
    if family.name.startswith("queueworker_")
}


def test_the_manual_lists_every_metric_and_no_other() -> None:
    reference = MANUAL.partition("\n## Metrics\n")[2]

    assert set(re.findall(r"^\| `(\w+)` \|", reference, re.MULTILINE)) == SERVED


def test_alerts_dashboard_and_runbook_ask_only_for_metrics_that_are_served() -> None:
    text = "\n".join([MANUAL, *DASHBOARD_QUERIES, *(alert["expr"] for alert in ALERTS.values())])

    assert {name.removesuffix("_bucket") for name in re.findall(r"queueworker_(\w+)", text)} <= SERVED


def test_each_alert_links_to_its_runbook_entry() -> None:
    assert re.findall(r"^### (QueueWorker\w+)$", MANUAL, re.MULTILINE) == list(ALERTS)
    for name, alert in ALERTS.items():
        assert alert["annotations"]["runbook"] == f"docs/operations/monitoring.md#{name.lower()}"
