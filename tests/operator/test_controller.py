"""Whole passes against a mock API server: whatever is in the way has to reach the pool's status."""

import asyncio
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any
from unittest.mock import Mock, create_autospec

import pytest

from queueworker.storage.figures.demand import OomFailure
from queueworker.storage.figures.failing import FailingJob
from queueworker.storage.figures.stats import QueueStats
from queueworker_operator.databases.shared import Databases, SharedDatabase
from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.kube.pods import DELETION_COST
from queueworker_operator.loop.controller import Controller
from queueworker_operator.loop.settler import Settler
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.readings import Figures
from queueworker_operator.rules.conditions import ready_condition
from queueworker_operator.rules.deployment import build_deployment
from queueworker_operator.rules.memory import Oom
from tests.operator.samples import ended, pod, pool
from tests.support.waiting import DEADLINE

NOW = datetime(2030, 1, 1, tzinfo=UTC)
QUIET = Figures()
AFTER_AN_OOM = Figures(last_oom=OomFailure(NOW, 7, "report", "mail-7c9d5b6f4-x2x8q"))
FORBIDDEN = KubeError("it is forbidden", 403)
OWNED = {"labels": {"pod-template-hash": "abc"}, "ownerReferences": [{"name": "mail-abc"}]}
AUTOSCALING = {"minReplicas": 0, "maxReplicas": 9, "targetWait": "30s", "scaleDownDelay": "1m"}


@pytest.fixture
def kube() -> Mock:
    """Has the pool's Secret, and its Deployment at three pods."""
    kube = create_autospec(Kube, instance=True)
    url = b64encode(b"postgresql://shop@db/shop").decode()
    kube.get_secret.return_value = {"metadata": {"uid": "secret-uid"}, "data": {"url": url}}
    kube.get_deployment.return_value = build_deployment(pool(), 3, None)
    kube.apply_deployment.side_effect = lambda _, manifest: manifest
    kube.list_pods.return_value = []
    kube.get_budget.return_value = None
    kube.is_openshift.return_value = False
    return kube


def status_after_a_pass(kube: Mock, subject: Pool, reading: Figures = QUIET, settled: Oom | None = None) -> Manifest:
    databases, database = (create_autospec(kind, instance=True) for kind in (Databases, SharedDatabase))
    databases.subscribe.side_effect = lambda _, subscription: subscription.deliver(reading)
    databases.of.return_value = database
    database.run.return_value = {"pod-uid": 1}
    controller = Controller(subject.key, kube, databases)
    controller.settler.last_oom = settled
    passes = iter([subject])

    def get_pool(_: object) -> Pool | None:
        if found := next(passes, None):
            controller.wake()
        return found

    kube.get_pool.side_effect = get_pool
    asyncio.run(asyncio.wait_for(controller.run(), DEADLINE))
    return kube.write_status.call_args.args[1]


def test_a_pool_shrinks_although_its_pods_may_not_be_annotated(kube: Mock) -> None:
    kube.list_pods.return_value = [pod(metadata=OWNED)]
    kube.annotate_pod.side_effect = FORBIDDEN

    status = status_after_a_pass(kube, pool(replicas=1))

    kube.annotate_pod.assert_called_once_with(pod(metadata=OWNED), {DELETION_COST: "1"})
    assert status["desiredReplicas"] == kube.apply_deployment.call_args.args[1]["spec"]["replicas"] == 1


def test_pods_that_may_not_be_deleted_do_not_hold_up_the_status(kube: Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(Settler, "has_settled", lambda *_: True)
    kube.list_pods.return_value = [pod(metadata=OWNED, state=ended(job=7), restartCount=1)] * 2
    kube.delete_pod.side_effect = FORBIDDEN

    status = status_after_a_pass(kube, pool())

    assert kube.delete_pod.call_count == 2
    assert ready_condition(status)["reason"] == "OutOfMemory"


def test_a_secret_that_the_operator_may_not_read_is_named_in_the_status(kube: Mock) -> None:
    kube.get_secret.side_effect = FORBIDDEN

    conditions = {each["type"]: each for each in status_after_a_pass(kube, pool())["conditions"]}

    assert conditions["DatabaseReadable"]["reason"] == "SecretForbidden"
    assert "Secret db: it is forbidden" in conditions["DatabaseReadable"]["message"]


@pytest.mark.parametrize(
    ("field", "spec"),
    [
        ("shutdownTimeout", {"shutdownTimeout": "99999d"}),
        ("memory", {"memory": "1Pi"}),
        ("autoscaling.targetWait", {"autoscaling": AUTOSCALING | {"targetWait": "99999d"}}),
    ],
)
def test_a_value_that_only_the_crd_accepts_is_named_in_the_status_and_changes_no_pod(
    kube: Mock, field: str, spec: dict[str, Any]
) -> None:
    status = status_after_a_pass(kube, pool(**spec), AFTER_AN_OOM)

    assert (ready_condition(status)["reason"], status["desiredReplicas"]) == ("SpecInvalid", 3)
    assert ready_condition(status)["message"].startswith(f"spec.{field}: ")
    kube.apply_deployment.assert_not_called()


def test_an_older_pool_whose_grace_period_is_too_short_is_told_so_and_still_scales(kube: Mock) -> None:
    status = status_after_a_pass(kube, pool(replicas=5, template={"spec": {"terminationGracePeriodSeconds": 30}}))

    assert (ready_condition(status)["reason"], status["desiredReplicas"]) == ("SpecInvalid", 5)


@pytest.mark.parametrize("is_openshift", [False, True])
def test_pods_name_a_user_except_on_openshift(kube: Mock, is_openshift: bool) -> None:
    kube.is_openshift.return_value = is_openshift

    status_after_a_pass(kube, pool())

    deployment = kube.apply_deployment.call_args.args[1]
    assert ("runAsUser" in deployment["spec"]["template"]["spec"]["securityContext"]) != is_openshift


def test_a_rejected_template_is_told_the_name_of_the_workers_container(kube: Mock) -> None:
    kube.apply_deployment.side_effect = KubeError("containers[1].image: Required value", 422)

    message = ready_condition(status_after_a_pass(kube, pool(replicas=3)))["message"]

    assert "container is named `worker`: containers[1].image" in message


def test_an_oom_that_the_worker_survived_is_one_warning(kube: Mock) -> None:
    status = status_after_a_pass(kube, pool(), AFTER_AN_OOM)
    status_after_a_pass(kube, pool(status=status), AFTER_AN_OOM)

    [event] = [call.args[0] for call in kube.create_event.call_args_list]
    assert (event["type"], event["reason"]) == ("Warning", "JobOutOfMemory")
    assert "Job 7 (report)" in event["message"]


def test_an_oom_that_the_settler_reported_is_not_reported_again(kube: Mock) -> None:
    settled = Oom(NOW, "512Mi", "Pod mail-1 ran out of memory.")

    assert status_after_a_pass(kube, pool(), AFTER_AN_OOM, settled)["lastOOM"]["message"] == settled.message
    kube.create_event.assert_not_called()


def test_a_refused_event_does_not_hold_up_the_status(kube: Mock) -> None:
    kube.create_event.side_effect = FORBIDDEN

    assert "lastOOM" in status_after_a_pass(kube, pool(), AFTER_AN_OOM)


@pytest.mark.parametrize(
    ("error", "reason", "blames_the_template"),
    [
        (KubeError("spec.template.spec.containers[1].image: Required value", 422), "DeploymentRejected", True),
        (KubeError("failed to create typed patch object: field not declared", 500), "DeploymentRejected", True),
        (FORBIDDEN, "DeploymentRejected", False),
        (KubeError("etcdserver: leader changed", 500), "Progressing", False),
        (KubeError('failed calling webhook "policy": connection refused', 500), "Progressing", False),
        (KubeError("bad gateway", 502), "Progressing", False),
    ],
)
def test_a_passing_error_is_not_taken_for_a_bad_template(
    kube: Mock, error: KubeError, reason: str, blames_the_template: bool
) -> None:
    kube.apply_deployment.side_effect = error

    ready = ready_condition(status_after_a_pass(kube, pool(replicas=3)))

    assert (ready["reason"], "Check spec.template" in ready["message"]) == (reason, blames_the_template)
    assert str(error) in ready["message"]


def test_a_halted_rollout_is_degraded_and_its_idle_pool_does_not_shrink(kube: Mock) -> None:
    halted = Figures(
        {"mail": QueueStats(0, 0, 0, 0)}, failing_job=FailingJob("charge", "abc", "KeyError", 7, halted=True)
    )
    rolling = {"metadata": {"generation": 2}, "status": {"observedGeneration": 2}}
    kube.apply_deployment.side_effect = lambda _, manifest: manifest | rolling
    kube.list_pods.return_value = [pod(metadata=OWNED)]

    status = status_after_a_pass(kube, pool(autoscaling=AUTOSCALING | {"scaleDownDelay": "0"}), halted)

    assert (ready_condition(status)["reason"], status["desiredReplicas"]) == ("RolloutHalted", 3)
    assert "charge fails with KeyError" in ready_condition(status)["message"]


@pytest.mark.parametrize("is_settled", [False, True])
def test_an_evicted_pod_holds_up_no_pause_and_goes_once_it_is_settled(
    kube: Mock, monkeypatch: pytest.MonkeyPatch, is_settled: bool
) -> None:
    monkeypatch.setattr(Settler, "has_settled", lambda *_: is_settled)
    evicted = pod(metadata=OWNED, state=ended(reason="Error"))
    evicted["status"] |= {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."}
    kube.list_pods.return_value = [evicted]
    emptied = {"metadata": {"generation": 2}, "status": {"observedGeneration": 2}}
    kube.apply_deployment.side_effect = lambda _, manifest: manifest | emptied

    status = status_after_a_pass(kube, pool(paused=True))

    assert (ready_condition(status)["reason"], kube.delete_pod.called) == ("Paused", is_settled)


def test_a_death_that_the_watch_has_forgotten_is_found_in_the_list(kube: Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(Settler, "add", add := Mock())
    kube.list_pods.return_value = [pod(metadata=OWNED, state=ended(job=7), restartCount=1)]

    status_after_a_pass(kube, pool())

    assert [call.args[0].pod_name for call in add.call_args_list] == ["mail-1"]
