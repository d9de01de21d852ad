import asyncio
import logging
import re
import socket
from collections.abc import Sequence

import click
import kopf
import prometheus_client
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.incluster_config import load_incluster_config

from queueworker import logs
from queueworker_operator.kube.api import Kube
from queueworker_operator.loop.controllers import Controllers
from queueworker_operator.loop.election import Election, Unopposed
from queueworker_operator.loop.handlers import build_registry, build_settings
from queueworker_operator.loop.liveness import Liveness
from queueworker_operator.loop.metrics import PoolCollector
from queueworker_operator.loop.probes import serving_probes

LEVELS = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR"], case_sensitive=False)
PORTS = click.IntRange(1, 65535)


def _check_namespaces(_context: click.Context, _option: click.Parameter, names: Sequence[str]) -> Sequence[str]:
    """kopf would read `shop,billing` as a pattern, and silently serve nothing, as it may not list namespaces."""
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
            raise click.BadParameter(f"{name!r} is not a namespace's name; write --namespace=shop --namespace=billing")
    return names


def _check_lease(_context: click.Context, _option: click.Parameter, lease: str | None) -> str | None:
    if lease is not None and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", lease):
        raise click.BadParameter(f"{lease!r} is not NAMESPACE/NAME; write --lease=queueworker-system/operator")
    return lease


@click.command(context_settings={"show_default": True})
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    callback=_check_namespaces,
    help="Serve only this namespace; may be repeated.  [default: all]",
)
@click.option(
    "--lease",
    metavar="NAMESPACE/NAME",
    callback=_check_lease,
    help="Act only while holding this Lease. Without it, run one replica only.",
)
@click.option("--replica", envvar="POD_ID", default=socket.gethostname, help="This replica's name in the Lease.")
@click.option("--predecessors", metavar="SELECTOR", help="Do not lead while such a pod runs in the Lease's namespace.")
@click.option("--log-level", type=LEVELS, default="INFO")
@click.option("--metrics-port", type=PORTS, default=8080, help="Serves /metrics.")
@click.option("--health-port", type=PORTS, default=8081, help="Serves /healthz and /readyz.")
def main(
    namespaces: Sequence[str],
    lease: str | None,
    replica: str,
    predecessors: str | None,
    log_level: str,
    metrics_port: int,
    health_port: int,
) -> None:
    """Run the QueueWorker pools of the cluster that this pod is in."""
    try:
        load_incluster_config()  # type: ignore[no-untyped-call]
    except ConfigException as error:
        raise click.ClickException(
            f"The operator runs in a pod, under its service account. {error} "
            "Install it with: helm install queueworker charts/queueworker"
        ) from None
    logs.configure(log_level)
    # At INFO, kopf logs a line for every watch event.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)

    async def run() -> None:
        # The election has connections of its own, so that a renewal never queues behind the pools' requests.
        async with ApiClient() as client, ApiClient() as for_lease:
            namespace, _, name = (lease or "").partition("/")
            election = Election(Kube(for_lease), namespace, name, replica, predecessors) if lease else Unopposed()
            await _operate(Kube(client, election.is_leading), election, namespaces, metrics_port, health_port)

    asyncio.run(run())


async def _operate(
    kube: Kube, election: Election | Unopposed, namespaces: Sequence[str], metrics_port: int, health_port: int
) -> None:
    controllers, liveness = Controllers(kube), Liveness(kube, namespaces)
    prometheus_client.REGISTRY.register(PoolCollector(controllers.running, election))
    prometheus_client.start_http_server(metrics_port, "::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    checks = {
        "/healthz": lambda: liveness.problem(controllers.running.values()),
        # Ready means able to take over, so a rollout of the operator keeps the old replica until then.
        "/readyz": lambda: None if election.has_seen_lease else f"the Lease {election.lease} has not been read yet",
    }
    # If the election or the audit raises, the task group ends the process.
    async with serving_probes(health_port, checks), asyncio.TaskGroup() as tasks:
        duties = [tasks.create_task(election.run(controllers.lead)), tasks.create_task(liveness.keep_auditing())]
        await kopf.operator(
            registry=build_registry(controllers, liveness, duties),
            settings=build_settings(),
            clusterwide=not namespaces,
            namespaces=namespaces,
            standalone=True,
        )
        for duty in duties:
            duty.cancel()  # if SIGTERM comes while kopf is starting, its cleanup handler does not run


if __name__ == "__main__":
    main()
