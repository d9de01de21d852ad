"""Pools that run the app of tests/chaos, and the faults that can strike them on a cluster."""

import itertools
import math
import random
import time
from collections.abc import Iterator

from tests.apps import chaos as jobs
from tests.chaos.faults import Fault
from tests.chaos.ledger import Identity, Run, read_runs
from tests.chaos.load import Load
from tests.cluster.cluster import OPERATOR, Manifest, Namespace, Operator
from tests.support.sql import Sql
from tests.support.waiting import wait_until

IMAGE = "localhost/queueworker:0.1.0"
# Short enough to wait for, and long enough that a live worker on a starved machine keeps it.
LEASE = 15
# Longer than the two seconds that the kubelet leaves a pod that is deleted by force.
SHUTDOWN_TIMEOUT = 3
POOLS = {
    "main": {"queues": ["default"], "replicas": 3, "concurrency": 3},
    "io": {"queues": ["io"], "asyncConcurrency": 20},
}
KINDS = ("delete", "force delete", "rollout", "restart operator", "hog")
LEDGER = "/ledger/runs"


class ClusterStage:
    def __init__(self, shop: Namespace, operator: Operator, sql: Sql, load: Load, seed: int) -> None:
        self.faults: list[Fault] = []
        self.threaded: set[str] = set()
        self.sql = sql
        self._shop, self._operator, self._load = shop, operator, load
        self._random = random.Random(seed)
        self._kinds = _shuffled_rounds(random.Random(seed))
        self._killed_operators: set[str] = set()

    def start(self) -> None:
        self._start_ledger()
        self._shop.kubectl("create", "configmap", "app", f"--from-file={jobs.__file__}")
        common = {"image": IMAGE, "app": "chaos:app", "template": self._template(), "keepSucceeded": "1d"}
        limits = {"memory": "256Mi", "memoryGuard": False, "shutdownTimeout": SHUTDOWN_TIMEOUT}
        for name, spec in POOLS.items():
            self._shop.add_pool(name, **common, **limits, **spec)
        for pool in POOLS:
            self._shop.wait_for(pool, "Ready")

    def finish_rollouts(self) -> None:
        """Once the load is over, no success ends a streak of failures, and each would add 20 s to every pod's trial."""

        def are_finished() -> bool:
            self.sql.rows("DELETE FROM queueworker.streak WHERE runs < 0")
            return all(self._shop.ready_condition(pool).get("reason") == "Ready" for pool in POOLS)

        wait_until(are_finished, "the last rollouts to finish", timeout=120)

    def staying_pods(self) -> set[str]:
        return {pod for pool in POOLS for pod in self._shop.staying_pods(pool)}

    def read_ledger(self) -> dict[Identity, list[Run]]:
        return read_runs(self._shop.kubectl("exec", "ledger", "--", "cat", LEDGER).splitlines())

    def tend(self) -> None:
        """Note when a replica of the operator leads again."""
        away = [fault for fault in self.faults if fault.ended == math.inf]
        if away and self._operator.leader() not in self._killed_operators:
            for fault in away:
                fault.ended = time.monotonic()

    def strike(self) -> None:
        kind, began = next(self._kinds), time.monotonic()
        pool = target = self._random.choice(["main", "main", "io"])
        match kind:
            case "delete" | "force delete":
                target = self._pod_with_a_slow_job(pool)
                self._delete(self._shop, target, force=kind == "force delete")
            case "rollout":
                self._pod_with_a_slow_job(pool)
                # Never an earlier value, so that no old ReplicaSet comes back.
                self._shop.change_pool(pool, maxJobs=1001 + len(self.faults))
            case "restart operator":
                force = self._random.random() < 0.5
                # The leader, or every replica.
                everyone = [pod["metadata"]["name"] for pod in self._operator.all("pods")]
                for pod in self._random.choice([[self._operator.leader()], everyone]):
                    self._killed_operators.add(pod)
                    self._delete(self._operator, pod, force=force)
                self.faults.append(Fault(kind, OPERATOR, began, math.inf))
                return
            case "hog":
                target = "main"
                self._load.add_these(jobs.hog.prepare())
        self.faults.append(Fault(kind, target, began, time.monotonic()))

    def _pod_with_a_slow_job(self, pool: str) -> str:
        """The mixed load's jobs all end within the shutdown timeout, so a stop would cut none of them short."""
        slow = (jobs.plain if pool == "main" else jobs.waiting).options(priority=1).prepare(2 * SHUTDOWN_TIMEOUT)
        [job_id] = self._load.add_these(slow)

        def worker() -> str | None:
            self.tend()
            return self.sql.job(job_id).worker

        return wait_until(worker, f"a pod of pool {pool} to take a job")

    def _delete(self, namespace: Namespace, pod: str, *, force: bool) -> None:
        how = ("--force", "--grace-period=0") if force else ()
        namespace.kubectl("delete", "pod", pod, "--wait=false", "--ignore-not-found", *how)

    def _start_ledger(self) -> None:
        """The file is on the node, where it outlives every worker. On kind only a pod can read it there."""
        keeper = {
            "name": "keeper",
            "image": IMAGE,
            "command": ["sleep", "infinity"],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": "ledger", "mountPath": "/ledger"}],
        }
        spec = {"containers": [keeper], "volumes": [self._ledger_volume()], "terminationGracePeriodSeconds": 0}
        wait_until(lambda: self._shop.get("serviceaccounts", "default"), "the namespace to admit pods")
        self._shop.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ledger"}, "spec": spec})
        wait_until(lambda: _ready(self._shop.all("pods")), "the ledger's pod")
        self._shop.kubectl("exec", "ledger", "--", "install", "--mode=666", "/dev/null", LEDGER)

    def _ledger_volume(self) -> Manifest:
        return {"name": "ledger", "hostPath": {"path": f"/run/chaos/{self._shop.name}", "type": "DirectoryOrCreate"}}

    def _template(self) -> Manifest:
        worker = {
            "name": "worker",
            "env": [{"name": "CHAOS_LEDGER", "value": LEDGER}, {"name": "QUEUEWORKER_LEASE", "value": str(LEASE)}],
            "volumeMounts": [{"name": "ledger", "mountPath": "/ledger"}, {"name": "app", "mountPath": "/app"}],
        }
        volumes = [self._ledger_volume(), {"name": "app", "configMap": {"name": "app"}}]
        return {"spec": {"containers": [worker], "volumes": volumes}}


def _shuffled_rounds(chance: random.Random) -> Iterator[str]:
    """So that even a short run has every kind."""
    return itertools.chain.from_iterable(chance.sample(KINDS, len(KINDS)) for _ in itertools.count())


def _ready(pods: list[Manifest]) -> set[str]:
    return {
        pod["metadata"]["name"]
        for pod in pods
        if any(container["ready"] for container in pod["status"].get("containerStatuses", []))
    }
