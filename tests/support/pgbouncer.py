"""A real PgBouncer."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.programs import find_program
from tests.support.waiting import wait_until
from tests.support.workers import Commands, free_port


def start_pgbouncer(
    commands: Commands, directory: Path, target: str, *, pool_size: int, mode: str = "transaction", **settings: object
) -> str:
    """Return the DSN that reaches `target` through it. It ends with the test's other commands."""
    url, port = urlsplit(target), free_port()
    config = directory / "pgbouncer.ini"
    more = "\n".join(f"{name} = {value}" for name, value in settings.items())
    config.write_text(f"""\
[databases]
* = host={url.hostname} port={url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {directory / "users.txt"}
pool_mode = {mode}
default_pool_size = {pool_size}
{more}
""")
    (directory / "users.txt").write_text(f'"{url.username}" "{url.password}"\n')
    # It refuses to run as root, and reads both files before it changes user.
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    process = commands.spawn(str(find_program("pgbouncer")), *user, str(config))
    wait_until(lambda: not process.running or _is_listening(port), "PgBouncer to listen")
    assert process.running, process.output
    return url._replace(netloc=f"{url.username}:{url.password}@127.0.0.1:{port}").geturl()


def _is_listening(port: int) -> bool:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
