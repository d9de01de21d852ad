"""The pytest plugin. Every pytest run in the environment loads it, so each fixture imports what it needs itself."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from queueworker.testing.job_queue import JobQueue

_EMBEDDED_SETTINGS = {"fsync": "off", "shared_buffers": "32MB"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("queueworker").addoption(
        "--queueworker-server",
        metavar="DSN",
        # Read now, before a fixture clears the environment. Never $QUEUEWORKER_DSN, which may well be production.
        default=os.environ.get("QUEUEWORKER_TEST_SERVER"),
        help="PostgreSQL server to create throwaway databases on (default: $QUEUEWORKER_TEST_SERVER, else embedded)",
    )


@pytest.fixture(scope="session")
def queueworker_server(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The DSN of the server that throwaway databases are created on."""
    if named := pytestconfig.getoption("queueworker_server"):
        yield named
        return
    from queueworker.embedded import EmbeddedPostgres

    with EmbeddedPostgres(tmp_path_factory.mktemp("queueworker"), settings=_EMBEDDED_SETTINGS) as server:
        yield server.dsn


@pytest.fixture
def job_queue(queueworker_server: str) -> Iterator[JobQueue]:
    """A database of this test's own, which every App uses until the test ends."""
    from queueworker import override_database
    from queueworker.storage.connections.pool import Pool
    from queueworker.storage.schema.migrate import migrate
    from queueworker.storage.testing.throwaway import throwaway_database
    from queueworker.testing.job_queue import JobQueue

    with throwaway_database(queueworker_server) as dsn, override_database(dsn), pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUEUEWORKER_DSN", dsn)  # for subprocesses, and the application's own connections
        pool = Pool(dsn)
        pool.call(migrate)
        yield JobQueue(dsn, pool)
