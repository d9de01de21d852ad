import asyncio
import logging
import re
from collections.abc import Sequence

import click
import kopf
import prometheus_client
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.incluster_config import load_incluster_config

from queueworker import logs
from queueworker_operator.kube.api import Kube
from queueworker_operator.loop.handlers import Controllers, build_registry, build_settings
from queueworker_operator.loop.liveness import Liveness
from queueworker_operator.loop.metrics import PoolCollector

LEVELS = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR"], case_sensitive=False)
PORTS = click.IntRange(1, 65535)


def _check_namespaces(_context: click.Context, _option: click.Parameter, names: Sequence[str]) -> Sequence[str]:
    """kopf would take anything else as a pattern, and without the right to list namespaces match it to none."""
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
            raise click.BadParameter(f"{name!r} is not a namespace's name; write --namespace=shop --namespace=billing")
    return names


@click.command(context_settings={"show_default": True})
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    callback=_check_namespaces,
    help="Serve only this namespace; may be repeated.  [default: all]",
)
@click.option("--log-level", type=LEVELS, default="INFO")
@click.option("--metrics-port", type=PORTS, default=8080, help="Serves /metrics.")
@click.option("--health-port", type=PORTS, default=8081, help="Serves /healthz.")
def main(namespaces: Sequence[str], log_level: str, metrics_port: int, health_port: int) -> None:
    """Run the QueueWorker pools of the cluster that this pod is in."""
    try:
        load_incluster_config()  # type: ignore[no-untyped-call]
    except ConfigException as error:
        raise click.ClickException(
            f"The operator runs in a pod, under its service account. {error} "
            "Install it with: helm install queueworker charts/queueworker"
        ) from None
    logs.configure(log_level)
    # One line for each event that a handler has seen, and for each probe.
    for chatty in "kopf.objects", "kopf.activities.probe", "aiohttp.access":
        logging.getLogger(chatty).setLevel(logging.WARNING)
    asyncio.run(_operate(namespaces, metrics_port, health_port))


async def _operate(namespaces: Sequence[str], metrics_port: int, health_port: int) -> None:
    async with ApiClient() as client:
        kube = Kube(client)
        controllers, liveness = Controllers(kube), Liveness(kube, namespaces)
        prometheus_client.REGISTRY.register(PoolCollector(controllers.running))
        prometheus_client.start_http_server(metrics_port)
        await kopf.operator(
            registry=build_registry(controllers, liveness),
            settings=build_settings(),
            clusterwide=not namespaces,
            namespaces=namespaces,
            standalone=True,
            liveness_endpoint=f"http://0.0.0.0:{health_port}/healthz",
        )


if __name__ == "__main__":
    main()
