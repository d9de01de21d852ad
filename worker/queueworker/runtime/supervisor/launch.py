"""Starting a worker: whatever has to exist before the supervisor has a thread, a connection or even its code."""

import asyncio
import os
import secrets
import signal
import socket
import sys

from queueworker.runtime.ipc.board import Board
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.settings import Settings
from queueworker.runtime.supervisor.forker import Forker
from queueworker.runtime.supervisor.memory import Cgroup


def work(settings: Settings) -> bool:
    """Run a worker until it is told to stop. Returns whether it is to start again."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # as PID 1 it would otherwise ignore them
    worker_id, cgroup = secrets.token_hex(8), Cgroup()
    limit = min(filter(None, [settings.memory, cgroup.limit]), default=0)
    boards = [Board() for _ in range(settings.slots)]
    flight_recorder = FlightRecorder(settings.flight_record, worker_id, limit, settings.slots)
    forker = Forker(settings, boards, flight_recorder)
    try:
        # Only now, since every fork of the template would pay for these. Meanwhile it imports the app.
        from queueworker.runtime.supervisor.executor import Resources
        from queueworker.runtime.supervisor.main import supervise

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
        return asyncio.run(supervise(settings, resources))
    finally:
        forker.stop()
