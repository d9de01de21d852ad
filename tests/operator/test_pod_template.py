"""How a pool's pods stop, and the knobs for them: sidecars, variables, labels, CPU, strategy and user."""

from typing import Any

import pytest
from msgspec.structs import replace

from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.deployment import SAFE_TO_EVICT, build_deployment, leaving_the_user_open
from queueworker_operator.rules.draining import grace_problem
from queueworker_operator.rules.merging import in_order_of_use
from tests.operator.samples import pool


def template_of(subject: Pool) -> Manifest:
    return build_deployment(subject, 1, None)["spec"]["template"]


def pool_with(**pod: Any) -> Pool:
    return pool(template={"spec": pod})


def labelled(labels: dict[str, str]) -> Pool:
    return replace(pool(), metadata=replace(pool().metadata, labels=labels))


def test_a_sidecar_starts_after_the_init_containers_and_stops_after_the_worker() -> None:
    setup, proxy = {"name": "setup", "image": "setup:1"}, {"name": "proxy", "image": "proxy:1"}

    pod = template_of(pool_with(initContainers=[setup], containers=[proxy]))["spec"]

    assert [each["name"] for each in pod["containers"]] == ["worker"]
    assert pod["initContainers"] == [setup, proxy | {"restartPolicy": "Always"}]


def test_settings_for_istios_proxy_stay_where_its_injector_looks_for_them() -> None:
    settings = {"name": "istio-proxy", "image": "auto", "resources": {"requests": {"cpu": "10m"}}}

    pod = template_of(pool_with(containers=[settings]))["spec"]

    assert (pod["containers"][1:], pod.get("initContainers")) == ([settings], None)


def test_the_default_grace_period_fits_the_cluster_autoscalers_ten_minutes() -> None:
    assert template_of(pool())["spec"]["terminationGracePeriodSeconds"] <= 600


@pytest.mark.parametrize(("asked", "given"), [(0, 80), (69, 80), (70, 70), (3600, 3600), (None, 80)])
def test_a_grace_period_that_would_kill_jobs_early_is_named_and_not_used(asked: int | None, given: int) -> None:
    subject = pool(shutdownTimeout="1m", template={"spec": {"terminationGracePeriodSeconds": asked}})

    assert template_of(subject)["spec"]["terminationGracePeriodSeconds"] == given
    assert ("at least 70" in str(grace_problem(subject.spec))) == (asked in (0, 69))


def test_our_variables_and_the_users_can_refer_to_each_other() -> None:
    variables = {"REPLICA": "$(QUEUEWORKER_DSN)", "QUEUEWORKER_DSN": "host=$(HOST)", "HOST": "$(QUEUEWORKER_POD_NAME)"}
    worker = {"name": "worker", "env": [{"name": name, "value": value} for name, value in variables.items()]}

    names = [each["name"] for each in template_of(pool_with(containers=[worker]))["spec"]["containers"][0]["env"]]

    chain = ["QUEUEWORKER_POD_NAME", "HOST", "QUEUEWORKER_DSN", "REPLICA"]
    assert [name for name in names if name in chain] == chain


@pytest.mark.parametrize(
    ("values", "order"),
    [
        ({"A": "$(C)$(B)", "B": "", "C": "", "D": ""}, "CBAD"),
        ({"A": "$$(B) $B $(ELSEWHERE)", "B": ""}, "AB"),
        ({"A": "$$$(B)", "B": ""}, "BA"),
        ({"A": "$(A):/bin", "B": "$(C)", "C": "$(B)"}, "ACB"),
    ],
)
def test_only_a_reference_moves_a_variable(values: dict[str, str], order: str) -> None:
    ordered = in_order_of_use([{"name": name, "value": value} for name, value in values.items()])

    assert "".join(each["name"] for each in ordered) == order


def test_a_list_that_a_chart_renders_as_null_takes_nothing_away() -> None:
    empty = pool_with(volumes=None, containers=[{"name": "worker", "env": None, "volumeMounts": None}])

    assert template_of(empty) == template_of(pool_with(containers=None)) == template_of(pool())


def test_only_our_own_scratch_space_is_declared_safe_to_evict() -> None:
    def safe(**template: Any) -> str | None:
        return template_of(pool(template=template))["metadata"]["annotations"].get(SAFE_TO_EVICT)

    assert safe(spec={"volumes": [{"name": "cache", "emptyDir": {}}]}) == "tmp"
    assert safe(metadata={"annotations": {SAFE_TO_EVICT: "cache"}}) == "cache,tmp"
    assert safe(spec={"volumes": [{"name": "tmp", "hostPath": {"path": "/scratch"}}]}) is None


def test_a_pools_labels_reach_its_deployment_and_pods() -> None:
    deployment = build_deployment(labelled({"team": "billing", "helm.sh/chart": "shop-1.2"}), 1, None)

    assert deployment["metadata"]["labels"].items() >= {"team": "billing", "helm.sh/chart": "shop-1.2"}.items()
    assert deployment["spec"]["template"]["metadata"]["labels"]["team"] == "billing"


@pytest.mark.parametrize(
    "label",
    [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "argocd.argoproj.io/instance",
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/namespace",
        "applyset.kubernetes.io/part-of",
        "queueworker.dev/pool",
    ],
)
def test_a_label_by_which_a_tool_finds_its_objects_is_not_passed_on(label: str) -> None:
    assert build_deployment(labelled({label: "apps"}), 1, None) == build_deployment(pool(), 1, None)


def test_a_new_version_of_the_users_chart_rolls_no_pod() -> None:
    assert template_of(labelled({"helm.sh/chart": "shop-1.3", "app.kubernetes.io/version": "7"})) == template_of(pool())


def test_cpu_is_a_request_and_no_limit() -> None:
    resources = template_of(pool(cpu=0.5))["spec"]["containers"][0]["resources"]

    assert resources == {"requests": {"memory": "512Mi", "cpu": "0.5"}, "limits": {"memory": "512Mi"}}


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ({}, {"maxSurge": "25%", "maxUnavailable": 0}),
        ({"maxSurge": 3}, {"maxSurge": 3, "maxUnavailable": 0}),
        ({"maxSurge": "0%"}, {"maxSurge": "0%", "maxUnavailable": 1}),
        ({"maxSurge": 0, "maxUnavailable": "50%"}, {"maxSurge": 0, "maxUnavailable": "50%"}),
    ],
)
def test_a_rolling_update_can_always_make_a_step(asked: Manifest, given: Manifest) -> None:
    strategy = build_deployment(pool(strategy={"rollingUpdate": asked}), 1, None)["spec"]["strategy"]

    assert strategy == {"type": "RollingUpdate", "rollingUpdate": given}


def test_where_the_cluster_assigns_users_only_the_template_names_one() -> None:
    def context(subject: Pool) -> Manifest:
        return template_of(leaving_the_user_open(subject))["spec"]["securityContext"]

    assert context(pool()).keys() == {"runAsNonRoot", "seccompProfile"}
    assert context(pool_with(securityContext={"runAsUser": 1234}))["runAsUser"] == 1234
