"""The two ways in which a database goes back in time: a standby that is behind takes over, or a dump is restored."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

from queueworker.embedded import EmbeddedPostgres
from tests.support.postgres import crash, database_name, new_server
from tests.support.proxy import Proxy
from tests.support.sql import Sql
from tests.support.waiting import wait_until


class Standby:
    """A streaming replica of a running server."""

    def __init__(self, primary: EmbeddedPostgres, folder: Path) -> None:
        self._primary = primary
        with ExitStack() as stack:
            self._stream = stack.enter_context(closing(Proxy(primary.dsn)))
            self.server = new_server(folder, primary_conninfo=self._stream.dsn, wal_retrieve_retry_interval="100ms")
            _copy(primary, self.server.data_dir)
            (self.server.data_dir / "standby.signal").touch()
            stack.enter_context(self.server)
            self.sql = stack.enter_context(closing(Sql(self.server.dsn)))
            self._stack = stack.pop_all()

    def catch_up(self) -> None:
        """Return once it has everything that the primary had committed before this call."""
        with closing(Sql(self._primary.dsn)) as primary:
            written = primary.value("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.sql.value("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", written), "the standby")

    def disconnect(self) -> None:
        """It receives nothing from now on."""
        self._stream.cut(refuse_new=True)

    def promote(self) -> None:
        assert self.sql.value("SELECT pg_promote()")

    def close(self) -> None:
        self._stack.close()


def _copy(server: EmbeddedPostgres, data_dir: Path) -> None:
    shutil.copytree(server.data_dir.parent, data_dir.parent, ignore=shutil.ignore_patterns(data_dir.name))  # password
    options = [f"--dbname={server.dsn}", f"--pgdata={data_dir}", "--checkpoint=fast", "--no-sync", "--no-manifest"]
    subprocess.run([server.bin_dir / "pg_basebackup", *options], check=True)
    owner = server.data_dir.stat()  # not we, if we are root
    for path in data_dir, *data_dir.rglob("*"):
        os.chown(path, owner.st_uid, owner.st_gid)


class LaggingFailover:
    """Clients connect to `.address.dsn`. What is committed between `fall_behind()` and `happen()` is lost."""

    def __init__(self, primary: EmbeddedPostgres, folder: Path) -> None:
        self._primary, self._standby = primary, Standby(primary, folder)
        self.address, self.sql = Proxy(primary.dsn), Sql(primary.dsn)

    def fall_behind(self) -> None:
        self._standby.catch_up()
        self._standby.disconnect()

    def happen(self) -> None:
        self.sql.close()
        crash(self._primary)
        self._standby.promote()
        self.sql = self._standby.sql
        self.address.target = self.sql.dsn

    def close(self) -> None:
        for part in self.sql, self.address, self._standby:
            part.close()


class Restore:
    """The same for one database of a shared server, which is dropped and made again from a dump."""

    def __init__(self, server: EmbeddedPostgres, dsn: str, dump: Path) -> None:
        self._server, self._dump = server, dump
        self.address, self.sql = Proxy(dsn), Sql(dsn)

    def fall_behind(self) -> None:
        self._run("pg_dump", "--format=custom", "--no-sync", f"--file={self._dump}")

    def happen(self) -> None:
        self.sql.close()
        self.address.cut(refuse_new=True)
        name = database_name(self.sql.dsn)
        with closing(Sql(self._server.dsn)) as admin:
            admin.rows(f"DROP DATABASE {name} WITH (FORCE)")
            admin.rows(f"CREATE DATABASE {name} TEMPLATE template0")
        self._run("pg_restore", "--single-transaction", str(self._dump))
        self.address.restore()

    def close(self) -> None:
        self.sql.close()
        self.address.close()

    def _run(self, program: str, *arguments: str) -> None:
        subprocess.run([self._server.bin_dir / program, f"--dbname={self.sql.dsn}", *arguments], check=True)
