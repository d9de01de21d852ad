"""Carries a connection's bytes between libpq and a server, and hangs up on a server that sends too many.

libpq has no such limit. It reads a whole row, error or notice of up to 2 GB into memory before its caller sees any of
it, also while it logs in. TLS passes through here untouched, so libpq still verifies the server itself.
"""

from __future__ import annotations

import selectors
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

ADDRESS = "127.0.0.1"
_CHUNK = 64 * 1024

Server = tuple[str, int]


class Relay:
    """Listens on one local port for each server that libpq may try, and serves one connection at a time.

    The first `free` bytes pass at once. For more, the relay takes `lock`, and holds it until it is closed. After
    `limit` bytes it hangs up. The owner raises both numbers as the connection is used.
    """

    def __init__(
        self, servers: Sequence[Server], lock: threading.Lock, *, free: int, limit: int, timeout: float
    ) -> None:
        self.received = 0  # bytes, from all the servers
        self.free, self.limit = free, limit
        self.has_lock = False
        self.was_exceeded = False
        self.unreachable: str | None = None  # why, if the last attempt did not get to its server
        self._lock, self._timeout = lock, timeout
        self._servers = {socket.create_server((ADDRESS, 0)): server for server in servers}
        self.ports = [listener.getsockname()[1] for listener in self._servers]
        self._stop, self._stopped = socket.socketpair()
        threading.Thread(target=self._serve, name="relay", daemon=True).start()

    def close(self) -> None:
        """Takes effect once libpq has closed its side."""
        self._stop.close()

    def _serve(self) -> None:
        with ExitStack() as stack, selectors.PollSelector() as selector:
            for each in self._stopped, *self._servers:
                selector.register(stack.enter_context(each), selectors.EVENT_READ, each)
            while self._stopped not in (ready := [key.data for key, _ in selector.select()]):
                with suppress(OSError), ready[0].accept()[0] as client, self._reach(self._servers[ready[0]]) as server:
                    self._carry(client, server)
        if self.has_lock:
            self._lock.release()

    def _reach(self, server: Server) -> socket.socket:
        self.unreachable = None
        try:
            return socket.create_connection(server, self._timeout)
        except OSError as error:
            self.unreachable = error.strerror or "connection timeout expired"
            raise

    def _carry(self, client: socket.socket, server: socket.socket) -> None:
        with selectors.PollSelector() as selector:
            for source, sink in (client, server), (server, client):
                source.settimeout(self._timeout)
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, (source, sink))
            while True:
                for key, _ in selector.select():
                    source, sink = key.data
                    data = source.recv(_CHUNK)
                    if not data or (source is server and not self._admit(len(data))):
                        return
                    sink.sendall(data)

    def _admit(self, size: int) -> bool:
        self.received += size
        if self.free < self.received <= self.limit and not self.has_lock:
            self.has_lock = self._lock.acquire(timeout=self._timeout)
        self.was_exceeded = self.received > (self.limit if self.has_lock else self.free)
        return not self.was_exceeded
