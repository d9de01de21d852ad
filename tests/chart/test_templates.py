import json

import pytest
import yaml

from queueworker_operator.rules.deployment import build_deployment
from tests.chart.chart import ALERTS, CHART, DASHBOARD, ROOT, Refused, of_kind, render
from tests.operator.samples import pool

pytestmark = pytest.mark.system("helm")

ON = {"enabled": True}


def test_by_default_the_chart_needs_nothing_but_kubernetes() -> None:
    assert {manifest["kind"] for manifest in render()} == {
        "CustomResourceDefinition",
        "ServiceAccount",
        "ClusterRole",
        "ClusterRoleBinding",
        "Role",
        "RoleBinding",
        "Deployment",
        "PodDisruptionBudget",
    }


def test_the_rendered_crd_is_the_one_in_crds() -> None:
    assert of_kind(render(), "CustomResourceDefinition") == [
        yaml.safe_load((ROOT / "crds/queueworkers.yaml").read_text())
    ]


def test_chosen_namespaces_get_the_same_rights_as_roles_and_nothing_has_to_be_cluster_wide() -> None:
    [everywhere] = of_kind(render(userRoles={"create": False}), "ClusterRole")

    manifests = render(namespaces=["shop", "2024"], crd={"install": False}, userRoles={"create": False})

    assert all("namespace" in manifest["metadata"] for manifest in manifests)
    roles = {role["metadata"]["namespace"]: role["rules"] for role in of_kind(manifests, "Role")}
    del roles["ops"]  # for the Lease
    assert roles == {"shop": everywhere["rules"], "2024": everywhere["rules"]}
    [operator] = of_kind(manifests, "Deployment")[0]["spec"]["template"]["spec"]["containers"]
    assert operator["args"][-2:] == ["--namespace=shop", "--namespace=2024"]


def test_user_roles_can_be_kept_out_of_the_built_in_ones() -> None:
    roles = of_kind(render(userRoles={"aggregate": False}), "ClusterRole")

    assert {role["metadata"]["name"] for role in roles} == {"qw-operator", "qw-view", "qw-edit"}
    assert "aggregate-to" not in json.dumps(roles)


def test_pod_labels_are_added_but_cannot_break_the_selector() -> None:
    [deployment] = of_kind(render(podLabels={"team": "ops", "app.kubernetes.io/name": "other"}), "Deployment")

    selector = deployment["spec"]["selector"]["matchLabels"]
    assert deployment["spec"]["template"]["metadata"]["labels"].items() >= (selector | {"team": "ops"}).items()


@pytest.mark.parametrize(("namespaces", "selector"), [([], {"any": True}), (["shop"], {"matchNames": ["shop"]})])
def test_workers_are_scraped_where_the_operator_runs_them(namespaces: list[str], selector: object) -> None:
    manifests = render(namespaces=namespaces, podMonitors=ON | {"labels": {"release": "prometheus"}})

    monitors = of_kind(manifests, "PodMonitor")
    assert {each["metadata"]["name"]: each["spec"]["namespaceSelector"] for each in monitors} == {
        "qw-operator": {"matchNames": ["ops"]},
        "qw-workers": selector,
    }
    assert [each["metadata"]["labels"]["release"] for each in monitors] == ["prometheus"] * 2


def test_the_pod_monitors_match_the_labels_and_ports_of_the_pods() -> None:
    manifests = render(podMonitors=ON)
    for_operator, for_workers = (each["spec"] for each in of_kind(manifests, "PodMonitor"))
    operator = of_kind(manifests, "Deployment")[0]["spec"]["template"]
    worker = build_deployment(pool(), 1, None)["spec"]["template"]

    assert for_operator["selector"]["matchLabels"].items() <= operator["metadata"]["labels"].items()
    assert for_workers["selector"]["matchExpressions"][0]["key"] in worker["metadata"]["labels"]
    for monitor, pod in (for_operator, operator), (for_workers, worker):
        ports = {port["name"]: str(port["containerPort"]) for port in pod["spec"]["containers"][0]["ports"]}
        assert ports[monitor["podMetricsEndpoints"][0]["port"]] == pod["metadata"]["annotations"]["prometheus.io/port"]


def rendered_alerts(**changes: object) -> dict[str, dict]:
    [rule] = of_kind(render(prometheusRule=ON | {"alerts": changes}), "PrometheusRule")
    return {alert["alert"]: alert for alert in rule["spec"]["groups"][0]["rules"]}


def test_the_rule_and_the_dashboard_are_shipped_as_they_were_tested() -> None:
    [config_map] = of_kind(render(grafanaDashboard=ON), "ConfigMap")

    assert json.loads(config_map["data"]["queueworker.json"]) == DASHBOARD
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    alerts = rendered_alerts()
    assert alerts["QueueWorkerOperatorDown"]["labels"].pop("namespace") == "ops"
    assert alerts == ALERTS


def test_an_alert_can_be_tuned_or_left_out() -> None:
    alerts = rendered_alerts(
        QueueWorkerLongWait={"threshold": 60, "for": "1m", "labels": {"team": "shop"}},
        QueueWorkerHighFailureRate={"threshold": 0},
        QueueWorkerOutOfMemory={"enabled": False},
    )

    long_wait = ALERTS["QueueWorkerLongWait"]
    assert alerts["QueueWorkerLongWait"] == long_wait | {
        "expr": long_wait["expr"].replace("> 600\n", "> 60"),
        "for": "1m",
        "labels": {"severity": "warning", "team": "shop"},
    }
    assert alerts["QueueWorkerHighFailureRate"]["expr"].endswith("\n> 0")
    assert alerts.keys() == ALERTS.keys() - {"QueueWorkerOutOfMemory"}


def test_every_alert_can_be_left_out() -> None:
    assert rendered_alerts(**{name: {"enabled": False} for name in ALERTS}) == {}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"namespace": ["shop"]}, "namespace"),
        ({"namespaces": "shop,mail"}, "namespaces"),
        ({"namespaces": ["shop,mail"]}, "namespaces"),
        ({"namespaces": [""]}, "namespaces"),
        ({"namespaces": ["shop", "shop"]}, "namespaces"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"digest": "a" * 64}}, "digest"),
        ({"replicas": "two"}, "replicas"),
        ({"extraEnv": {"TZ": "UTC"}}, "extraEnv"),
        ({"extraEnv": [{"name": "DEBUG", "value": 1}]}, "extraEnv"),
        ({"networkPolicy": {"metricsFrom": [{"matchLabels": {}}]}}, "metricsFrom"),
        ({"logLevel": "verbose"}, "logLevel"),
        ({"resources": {"limit": {"memory": "1Gi"}}}, "limit"),
        ({"podMonitors": {"enabled": "false"}}, "enabled"),
        ({"podMonitors": {"interval": 30}}, "interval"),
        ({"podAnnotations": {"prometheus.io/scrape": False}}, "podAnnotations"),
        ({"prometheusRule": {"alerts": {"LongWait": {"threshold": 60}}}}, "LongWait"),
        ({"prometheusRule": {"alerts": {"QueueWorkerNoWorker": {"threshold": 1}}}}, "threshold"),
        ({"prometheusRule": {"alerts": {"QueueWorkerHighFailureRate": {"threshold": 10}}}}, "threshold"),
    ],
)
def test_a_mistaken_value_is_refused_by_name(values: dict[str, object], named: str) -> None:
    with pytest.raises(Refused, match=rf"(?s)schema.*{named}"):
        render(**values)


def test_every_value_is_in_the_manual() -> None:
    manual = (ROOT / "docs/reference/chart.md").read_text()

    assert [name for name in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{name}" not in manual] == []
