"""The cluster as a user sees it: kubectl for every change, and its proxy for cheap polling."""

import json
import re
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from tests.support.waiting import DEADLINE, wait_until

ROOT = Path(__file__).parents[2]
OPERATOR_NAMESPACE = "queueworker-system"
OPERATOR = "queueworker-operator"
OPERATOR_PODS = f"--selector=app.kubernetes.io/name={OPERATOR}"
TRIALS_IMAGE = "localhost/queueworker-trials:0.1.0"
# As OpenShift gives out: the image knows no such user.
ARBITRARY_USER = "podSecurityContext.runAsUser=1000730000,podSecurityContext.runAsGroup=0"

API_GROUPS = {
    "queueworkers": "apis/queueworker.dev/v1alpha1",
    "deployments": "apis/apps/v1",
    "leases": "apis/coordination.k8s.io/v1",
}

# A sidecar's script. Its arguments are the port to listen on, and the host and port to forward to.
PROXY = """
import asyncio, os, signal, sys
async def copy(source, sink):
    while data := await source.read(65536):
        sink.write(data)
    sink.close()
async def serve(reader, writer):
    upstream_reader, upstream_writer = await asyncio.open_connection(*sys.argv[2:])
    await asyncio.gather(copy(reader, upstream_writer), copy(upstream_reader, writer))
async def main():
    await (await asyncio.start_server(serve, "127.0.0.1", sys.argv[1])).serve_forever()
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
asyncio.run(main())
"""

Manifest = dict[str, Any]


class CommandFailed(AssertionError):
    pass


def run(*command: str | Path, stdin: str | None = None) -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * DEADLINE)
    if result.returncode != 0:
        raise CommandFailed(result.stderr or result.stdout)
    return result.stdout


@contextmanager
def api_proxy() -> Iterator[str]:
    """Yield a URL at which the API server needs no credentials."""
    command = "kubectl", "proxy", "--port=0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as proxy:
        try:
            yield f"http://{proxy.stdout.readline().split()[-1]}"
        finally:
            proxy.terminate()


def pool_manifest(name: str, *, secret: str = "shop-db", **spec: object) -> Manifest:
    defaults = {
        "image": TRIALS_IMAGE,
        "app": "trials:app",
        "database": {"secretKeyRef": {"name": secret, "key": "url"}},
    }
    metadata = {"name": name}
    return {
        "apiVersion": "queueworker.dev/v1alpha1",
        "kind": "QueueWorker",
        "metadata": metadata,
        "spec": defaults | spec,
    }


class Namespace:
    def __init__(self, name: str, api: str) -> None:
        self.name, self._api = name, api

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        return run("kubectl", f"--namespace={self.name}", *arguments, stdin=stdin)

    def apply(self, manifest: Manifest, *flags: str) -> str:
        return self.kubectl("apply", "--filename=-", *flags, stdin=json.dumps(manifest))

    def add_secret(self, dsn: str, name: str = "shop-db") -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"url": dsn}})

    def add_pool(self, name: str, **spec: Any) -> None:
        self.apply(pool_manifest(name, **spec))

    def change_pool(self, name: str, **spec: object) -> None:
        self.kubectl("patch", f"queueworker/{name}", "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    def all(self, resource: str, query: str = "") -> list[Manifest]:
        with urlopen(f"{self._url(resource)}?{query}", timeout=DEADLINE) as response:
            return json.load(response)["items"]

    def get(self, resource: str, name: str) -> Manifest:
        """Empty if there is none."""
        return next(iter(self.all(resource, f"fieldSelector=metadata.name={name}")), {})

    def pods(self, pool: str) -> list[Manifest]:
        return self.all("pods", f"labelSelector=queueworker.dev/pool={pool}")

    def staying_pods(self, pool: str) -> set[str]:
        """The names of those that have not been told to stop."""
        return {pod["metadata"]["name"] for pod in self.pods(pool) if "deletionTimestamp" not in pod["metadata"]}

    def restarts(self, pool: str) -> list[int]:
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in self.pods(pool)]

    def logs(self, pool: str) -> str:
        return self.kubectl("logs", f"--selector=queueworker.dev/pool={pool}", "--tail=-1")

    def status(self, pool: str) -> Manifest:
        """Empty until the operator has seen the pool's latest spec."""
        resource = self.get("queueworkers", pool)
        status = resource.get("status", {})
        return status if status.get("observedGeneration") == resource["metadata"]["generation"] else {}

    def conditions(self, pool: str) -> dict[str, str]:
        return {each["type"]: each["status"] for each in self.status(pool).get("conditions", [])}

    def ready_condition(self, pool: str) -> Manifest:
        return next((each for each in self.status(pool).get("conditions", []) if each["type"] == "Ready"), {})

    def wait_for(self, pool: str, reason: str) -> str:
        """Return the message of the pool's Ready condition once it has this reason."""
        __tracebackhide__ = True

        def message() -> str | None:
            time.sleep(0.1)
            ready = self.ready_condition(pool)
            return ready["message"] if ready.get("reason") == reason else None

        return wait_until(message, f"pool {pool} to be {reason}")

    def table(self) -> list[dict[str, str]]:
        """The rows of `kubectl get queueworkers`."""
        header, *lines = self.kubectl("get", "queueworkers").splitlines()
        columns = {match[1]: match.span() for match in re.finditer(r"(\w+) *", header)}
        return [{name: line[start:end].strip() for name, (start, end) in columns.items()} for line in lines]

    @contextmanager
    def watch(self, resource: str) -> Iterator[Iterator[Manifest]]:
        """Yield each object as it is now, then each new version the moment that it is written."""
        with urlopen(f"{self._url(resource)}?watch=true&resourceVersion=0", timeout=DEADLINE) as stream:
            yield (json.loads(line)["object"] for line in stream)

    def _url(self, resource: str) -> str:
        return f"{self._api}/{API_GROUPS.get(resource, 'api/v1')}/namespaces/{self.name}/{resource}"


class Operator(Namespace):
    def install(self, *flags: str) -> None:
        # The annotation makes a cluster that is kept between runs start the image that was just built.
        new_pod = f"--set-string=podAnnotations.run={uuid.uuid4()}"
        where = f"--namespace={self.name}", "--create-namespace"
        values = new_pod, f"--set=minReadySeconds=0,{ARBITRARY_USER}"
        run("helm", "upgrade", "--install", "queueworker", ROOT / "charts/queueworker", *where, *values, *flags)
        self.wait_until_rolled_out()

    def uninstall(self) -> None:
        run("helm", "uninstall", "queueworker", f"--namespace={self.name}")
        wait_until(lambda: not self.all("pods"), "the operator to stop")
        # Its rights went before it could give the Lease back, and the next operator would wait for that to run out.
        self.kubectl("delete", f"lease/{OPERATOR}", "--ignore-not-found")

    def leader(self) -> str:
        """The pod that holds the Lease, once one does."""
        return wait_until(lambda: self.get("leases", OPERATOR).get("spec", {}).get("holderIdentity"), "a leader")

    def wait_until_rolled_out(self) -> None:
        def has_settled() -> bool:
            time.sleep(0.1)
            pods = {pod["metadata"]["name"] for pod in self.all("pods")}
            return len(pods) == 2 and self.leader() in pods

        self.kubectl("rollout", "status", f"deployment/{OPERATOR}")
        wait_until(has_settled, "the old replicas to go and a new one to lead")

    def log(self) -> str:
        """Of all replicas."""
        return self.kubectl("logs", OPERATOR_PODS, "--tail=-1")

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=0")
        try:
            wait_until(lambda: not self.all("pods"), "the operator to stop")
            yield
        finally:
            self.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=2")
            self.wait_until_rolled_out()
