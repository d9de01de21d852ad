"""The dashboard as a server of its own."""

import asyncio
import ipaddress
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from queueworker.control import Control
from queueworker.dashboard.app import create_dashboard
from queueworker.errors import InvalidSetting, QueueWorkerError


def serve(
    control: Control,
    *,
    host: str,
    port: int,
    password: str | None,
    read_only: bool,
    allowed_hosts: Collection[str],
    announce: Callable[[str], object],
) -> None:
    """Serve until Ctrl-C or SIGTERM. `announce` gets the URL once connections are accepted."""
    try:
        import uvicorn  # an application that mounts the dashboard has its own server
    except ModuleNotFoundError:
        raise QueueWorkerError("uvicorn is not installed; install QueueWorker with its `dashboard` extra") from None

    if not password and (allowed_hosts or not _is_loopback(host)):
        asked = "answer to other host names" if _is_loopback(host) else f"listen on {host!r}"
        raise InvalidSetting(f"the dashboard does not {asked} without a password; set QUEUEWORKER_DASHBOARD_PASSWORD")
    name = "localhost" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    app = create_dashboard(
        control,
        password=password,
        authorize=None if password else _is_direct,
        read_only=read_only,
        allowed_hosts=[name, *allowed_hosts],
    )
    try:
        listener = _listen(host, port)
    except OSError as error:
        raise QueueWorkerError(f"cannot listen on {host}:{port}: {error.strerror}; change --host or --port") from None
    # Accepted connections inherit this. Without it a small answer waits 40 ms for the client's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app, log_level="warning", proxy_headers=False, server_header=False, ws="none", timeout_graceful_shutdown=5
    )
    with listener, suppress(KeyboardInterrupt):
        _warm_up(control)
        announce(f"http://{name}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _warm_up(control: Control) -> None:
    """Read the overview's figures once, so that the first user does not wait for imports, a connection and cold caches.

    It waits 2 s at most, because the dashboard has to start even if the database does not answer.
    """

    def read() -> None:
        with suppress(QueueWorkerError):  # the pages will show it
            for figures in (control.fleet.queues, control.fleet.workers, control.fleet.activity):
                asyncio.run(run_in_threadpool(figures))  # as a page is run, which imports Starlette's thread pool

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(2)


def _listen(host: str, port: int) -> socket.socket:
    if host in ("", "::") and socket.has_dualstack_ipv6():
        return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_direct(request: Request) -> bool:
    """False for a request through a proxy. One on this machine would open a dashboard without a password to all."""
    return not any(
        name in ("forwarded", "via", "x-real-ip") or name.startswith("x-forwarded-") for name in request.headers
    )
