"""Setting a worker up. loop.py is what it does then."""

import os
import secrets
import signal
import socket
import sys
from contextlib import closing

from queueworker.runtime.ipc.board import Board
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.settings import Settings
from queueworker.runtime.supervisor.account import provide_name_and_home
from queueworker.runtime.supervisor.app_dsn import AppDsn
from queueworker.runtime.supervisor.forker import Forker
from queueworker.runtime.supervisor.loop import Supervisor
from queueworker.runtime.supervisor.memory import Cgroup
from queueworker.runtime.supervisor.resources import Resources
from queueworker.storage.connections.dsn import resolve_dsn
from queueworker.storage.workers.registry import Registration


def work(settings: Settings) -> bool:
    """Run a worker until it is told to stop. Returns whether it is to start again."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # as PID 1 it would otherwise ignore them
    if settings.pod_name:
        provide_name_and_home()
    worker_id, cgroup = secrets.token_hex(8), Cgroup()
    limit = min(filter(None, [settings.memory, cgroup.limit]), default=0)
    boards = [Board() for _ in range(settings.slots)]
    flight_recorder = FlightRecorder(settings.flight_record, worker_id, limit, settings.slots)
    forker = Forker(settings, boards, flight_recorder)
    try:
        resources = Resources(
            worker_id=worker_id,
            worker_name=settings.pod_name or f"{socket.gethostname()}:{os.getpid()}",
            cgroup=cgroup,
            memory_limit=limit,
            boards=boards,
            flight_recorder=flight_recorder,
            forker=forker,
            catalog=forker.await_catalog(),
        )
        return _supervise(settings, resources)
    finally:
        forker.stop()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _supervise(settings: Settings, resources: Resources) -> bool:
    catalog = resources.catalog
    worker = Registration(
        id=resources.worker_id,
        name=resources.worker_name,
        app=settings.app,
        pool=settings.pool,
        revision=settings.revision,
        pod_uid=settings.pod_uid,
        queues=settings.queues or catalog.queues,
        concurrency=settings.concurrency,
        memory_limit=resources.memory_limit or None,
        lease=settings.lease,
        shutdown_timeout=settings.shutdown_timeout,
        policies={name: kind.policy for name, kind in catalog.kinds.items()},
        schedules=catalog.schedules,
    )
    with closing(AppDsn(resources.forker)) as app_dsn:
        dsn = resolve_dsn(settings.dsn or (app_dsn if catalog.has_dsn_function else catalog.dsn))
        supervisor = Supervisor(settings, resources, worker, dsn)
        if settings.metrics_port is not None:
            from queueworker.runtime.supervisor import endpoints

            checks = {"/healthz": supervisor.why_not_live, "/readyz": supervisor.why_not_ready}
            endpoints.serve(settings.metrics_port, supervisor.metrics.registry, checks)
        return supervisor.run()
