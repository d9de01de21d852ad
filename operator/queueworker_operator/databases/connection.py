"""A connection that uses what a tenant's Secrets hold, and nothing that belongs to the operator.

By default libpq fills the gaps in a DSN from the environment and the home directory. It could then send the operator's
own password or certificate to a server that the tenant has chosen, so all those defaults are switched off here.

libpq also reads an answer of any size into memory, so it connects through a `relay` that counts the bytes.
"""

import os
import re
import socket
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from queueworker.errors import DatabaseError, DatabaseUnavailable
from queueworker.storage.connections.database import Database, Params, Row
from queueworker.storage.connections.session import Session
from queueworker.units import MIB, format_size
from queueworker_operator.databases import relay
from queueworker_operator.pool import MANAGER
from queueworker_operator.readings import NEEDS_OWN_CONNECTION, OWN_CONNECTION_ADVICE, Unreadable
from queueworker_operator.rules.target import PASSWORD_METHODS, Target

DEADLINE = 5
# Errors and notices count too. An honest answer has about 200 bytes for each queue that each worker is busy with.
LARGEST_ANSWER = 2 * MIB
# Every database may send this much for one reading. To send more it needs its namespace's lock, so a tenant who
# creates 100 pools still gets only one large answer at a time.
ORDINARY_READING = 256 * 1024
# libpq frees its buffers only when the connection closes, so reconnect after receiving this much.
REPLACED_AFTER = MIB
MOST_PER_CONNECTION = 4 * LARGEST_ANSWER
MOST_ADDRESSES = 16

_NO_FILE = "/dev/null/none"  # cannot exist. An empty name would mean the default file.
_IN_PLACE_OF_DEFAULTS = {
    "passfile": _NO_FILE,
    "sslrootcert": _NO_FILE,
    "sslcrl": _NO_FILE,
    "gssencmode": "disable",
    "require_auth": ",".join(sorted(PASSWORD_METHODS)),
}
# Clouds serve a node's credentials at link-local addresses, and at these.
_METADATA_NETWORKS = [ip_network(each) for each in ("fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32")]
_namespace_locks: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()


class TenantDatabase(Database):
    def __init__(self, target: Target) -> None:
        super().__init__(target.dsn, deadline=DEADLINE, application_name=MANAGER)
        # Overriding these is not enough: no parameter switches off PGSERVICE, and each libpq reads new variables.
        for name in [name for name in os.environ if name.startswith("PG")]:
            del os.environ[name]
        self._lookups = target.lookups
        self._namespace_lock = _namespace_locks.setdefault(target.namespace, threading.Lock())
        self._relay: relay.Relay | None = None
        self._statement = ""
        self._files: dict[str, str] = {}
        for parameter, content in target.files:  # libpq takes certificates and keys only as files
            descriptor = _nameless_file(content)
            weakref.finalize(self, os.close, descriptor)
            self._files[parameter] = f"/proc/self/fd/{descriptor}"

    def query(self, sql: str, params: Params = None, *, alone: bool = False) -> list[Row]:
        self._statement = sql
        return super().query(sql, params, alone=alone)

    @contextmanager
    def connection(self) -> Iterator[Session]:
        if self._relay:
            self._relay.limit = min(self._relay.received + LARGEST_ANSWER, MOST_PER_CONNECTION)
        try:
            with super().connection() as session:
                yield session
        except DatabaseError:
            if not (used := self._relay) or self.connected:
                raise
            self.close()
            if used.was_exceeded:
                raise self._too_large(had_lock=used.has_lock) from None
            if used.unreachable:
                raise self._unavailable(used.unreachable) from None
            raise

    def drop_if_stale(self) -> None:
        """Call this after each reading. It renews the allowance of bytes, or closes a connection that read much."""
        super().drop_if_stale()
        if self._session and self._relay and not self._relay.has_lock and self._relay.received < REPLACED_AFTER:
            self._relay.free = self._relay.received + ORDINARY_READING
            while self._session.pgconn.notifies():  # these would pile up if a tenant's function ran LISTEN
                pass
        else:
            self.close()

    def close(self) -> None:
        super().close()
        if self._relay:
            self._relay.close()

    def _connect(self) -> Session:
        self.close()
        self._relay = None
        return super()._connect()

    def _connection_parameters(self, given: dict[str, str]) -> dict[str, Any]:
        defaults = _IN_PLACE_OF_DEFAULTS | {"sslcertmode": "allow" if "sslcert" in self._files else "disable"}
        parameters = defaults | super()._connection_parameters(given) | self._files
        attempts = self._attempts(parameters)[:MOST_ADDRESSES]
        servers = [server for _, server in attempts]
        # The relay gives up a second before libpq does, so that it is free when libpq tries the next address.
        self._relay = relay.Relay(
            servers, self._namespace_lock, free=ORDINARY_READING, limit=LARGEST_ANSWER, timeout=DEADLINE - 1
        )
        return parameters | {
            "host": ",".join(host for host, _ in attempts),
            "hostaddr": ",".join(relay.ADDRESS for _ in attempts),
            "port": ",".join(map(str, self._relay.ports)),
        }

    def _attempts(self, parameters: dict[str, Any]) -> list[tuple[str, relay.Server]]:
        """Each host with each of its addresses. The relay connects to these, so DNS cannot change after the check."""
        hosts, ports = parameters["host"].split(","), parameters.get("port", "").split(",")
        if len(ports) not in (1, len(hosts)):
            raise self._unavailable("give one port, or one for each host")
        if not all(0 < int(port or 1) < 2**16 for port in ports):
            raise self._unavailable("give a port from 1 to 65535")
        attempts, why = [], ""
        for host, port, name in zip(hosts, ports * len(hosts), self._lookups, strict=False):
            try:
                addresses = resolve(name)
            except (OSError, UnicodeError) as error:
                why = f"{name} does not resolve: {error}"
                continue
            if not all(map(is_allowed, addresses)):
                raise Unreadable(
                    NEEDS_OWN_CONNECTION,
                    f"The operator does not connect to its own pod or node, which is where {name} leads. "
                    f"{OWN_CONNECTION_ADVICE}",
                )
            attempts += [(host, (address, int(port or 5432))) for address in addresses]
        if not attempts:
            raise self._unavailable(why)
        return attempts

    def _too_large(self, *, had_lock: bool) -> Unreadable:
        function = re.search(r"queueworker\.\w+(?=\()", self._statement)
        size = format_size(LARGEST_ANSWER) if had_lock else "its share, as another of this namespace did,"
        return Unreadable(
            "AnswerTooLarge",
            f"The database at {self.address} sent more than {size} in answer to "
            f"{function[0] if function else 'a short statement'}. Look for a huge value in its queueworker tables",
        )

    def _unavailable(self, why: str) -> DatabaseUnavailable:
        return DatabaseUnavailable(f"cannot connect to the database at {self.address}: {why}")


def _nameless_file(content: bytes) -> int:
    """The file is in memory, because the pod's disk is read-only. conda-forge's Python lacks memfd_create."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("pem")
    else:
        descriptor = os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR, 0o600)
    os.fchmod(descriptor, 0o600)  # libpq refuses a key that others may read
    os.write(descriptor, content)
    return descriptor


def resolve(name: str) -> list[str]:
    return [str(address[0]) for *_, address in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


def is_allowed(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    is_local = address.is_loopback or address.is_unspecified or address.is_link_local
    return not is_local and not any(address in network for network in _METADATA_NETWORKS)
