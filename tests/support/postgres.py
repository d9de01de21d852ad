"""Servers and throwaway databases.

Set TEST_POSTGRES_BIN to a bin directory to test another PostgreSQL. On 14, give pytest `-m "not postgres15"`.
"""

import os
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from queueworker.embedded import EmbeddedPostgres
from tests.support.waiting import wait_until

# Without fsync a commit still survives a crash of the server, only not one of the machine.
SETTINGS = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 200}


def new_server(directory: Path, **settings: object) -> EmbeddedPostgres:
    bin_dir = os.environ.get("TEST_POSTGRES_BIN")
    return EmbeddedPostgres(directory, settings=SETTINGS | settings, bin_dir=Path(bin_dir) if bin_dir else None)


def crash(server: EmbeddedPostgres) -> None:
    """Stop the server without a checkpoint, so that its next start has to recover. A stopped server stays as it is."""
    pid_file = server.data_dir / "postmaster.pid"
    if pid_file.exists():
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
        wait_until(lambda: not pid_file.exists(), "the server to end")
    server.stop()


@contextmanager
def temporary_database(server_dsn: str, *, template: str = "template0") -> Iterator[str]:
    """Yield the DSN of a new copy of `template`."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield urlsplit(server_dsn)._replace(path=name).geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def database_name(dsn: str) -> str:
    return urlsplit(dsn).path.lstrip("/")
