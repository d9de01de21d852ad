"""A TCP proxy in front of PostgreSQL that fails in the ways that networks do."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Literal
from urllib.parse import urlsplit

from queueworker.storage.schema.sources import resolve
from tests.support.waiting import DEADLINE

# Parse, Bind, Describe, Execute and Close: the messages that a request continues after.
UNFINISHED = b"PBDEC"

# What a worker's requests contain. A prepared statement is named after its function, and the message that runs it
# has that name after an empty portal name.
CLAIM = resolve("\0routine.claim_jobs/")
FINISH = resolve("\0routine.succeed/")


class Link:
    """One client's connection, and the proxy's own connection to the server for it."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.flowing = threading.Event()
        self.server_done = threading.Event()
        self.trapped = False

    def cut(self) -> None:
        _hang_up(self.client)
        _hang_up(self.server)
        self.flowing.set()


@dataclass
class Trap:
    """Catches the next request that contains `text`. Its sender gets no reply."""

    text: bytes
    delivery: Literal["never", "at once", "later", "then freeze"]
    _sprung: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> None:
        assert self._sprung.wait(DEADLINE), f"No request contained {self.text!r}"

    def deliver(self) -> None:
        """Hand the held request to the server, and return once it has been carried out."""
        self.wait()
        self._forward()

    def spring(self, link: Link, request: bytes) -> None:
        self._link, self.request = link, request
        if self.delivery == "then freeze":
            link.flowing.clear()
            link.server.sendall(request)
            self._sprung.set()
            return
        link.trapped = True
        if self.delivery == "at once":
            self._forward()
        _hang_up(link.client)
        if self.delivery == "never":
            link.cut()
        self._sprung.set()

    def _forward(self) -> None:
        self._link.server.sendall(self.request)
        self._link.server.shutdown(socket.SHUT_WR)
        assert self._link.server_done.wait(DEADLINE), "The server did not finish the request"


class Proxy:
    """Connect to `.dsn` instead of the target. Assign to `.target` to send new connections to another server."""

    def __init__(self, target: str) -> None:
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._links: list[Link] = []
        self._traps: list[Trap] = []
        self._new_links: Literal["flow", "freeze", "refuse"] = "flow"
        url = urlsplit(target)
        address = f"{url.username}:{url.password}@127.0.0.1:{self._listener.getsockname()[1]}"
        # Unencrypted, so that requests can be read.
        self.dsn = url._replace(netloc=address, query="sslmode=disable&gssencmode=disable").geturl()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, *, refuse_new: bool = False) -> None:
        """Close every connection; with `refuse_new`, also those made until `restore()`."""
        with self._lock:
            self._new_links = "refuse" if refuse_new else "flow"
            while self._links:
                self._links.pop().cut()

    def refuse_new(self) -> None:
        """Keep the open connections, and close those made until `restore()`, like a server that is full."""
        with self._lock:
            self._new_links = "refuse"

    def freeze(self, *, new_too: bool = True) -> None:
        """Keep the sockets open but forward nothing, until `restore()`."""
        with self._lock:
            self._new_links = "freeze" if new_too else "flow"
            for link in self._links:
                link.flowing.clear()

    def restore(self) -> None:
        with self._lock:
            self._new_links = "flow"
            for link in self._links:
                link.flowing.set()

    def cut_before(self, text: str) -> Trap:
        """Lose the next request that contains `text`."""
        return self._set(Trap(text.encode(), "never"))

    def cut_after(self, text: str) -> Trap:
        """Let the server carry out the next request that contains `text`, and lose the reply."""
        return self._set(Trap(text.encode(), "at once"))

    def hold(self, text: str) -> Trap:
        """Keep the next request that contains `text` on its way until `deliver()`, long after its sender gave up."""
        return self._set(Trap(text.encode(), "later"))

    def freeze_after(self, text: str) -> Trap:
        """Pass on the next request that contains `text`, then freeze its link, so that the reply backs up."""
        return self._set(Trap(text.encode(), "then freeze"))

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.cut(refuse_new=True)

    def _set(self, trap: Trap) -> Trap:
        with self._lock:
            self._traps.append(trap)
        return trap

    def _take_trap(self, request: bytes) -> Trap | None:
        with self._lock:
            for index, trap in enumerate(self._traps):
                if trap.text in request:
                    return self._traps.pop(index)
        return None

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        target = urlsplit(self.target)
        with client, suppress(OSError), socket.create_connection((target.hostname, target.port)) as server:
            link = Link(client, server)
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with self._lock:
                if self._new_links == "refuse":
                    return
                if self._new_links == "flow":
                    link.flowing.set()
                self._links.append(link)
            threading.Thread(target=self._forward_replies, args=[link], daemon=True).start()
            self._forward_requests(link)
            link.server_done.wait()

    def _forward_requests(self, link: Link) -> None:
        with suppress(OSError), link.client.makefile("rb") as stream:
            for request in _requests(stream):
                link.flowing.wait()
                if trap := self._take_trap(request):
                    trap.spring(link, request)
                    if link.trapped:
                        return
                else:
                    link.server.sendall(request)
        link.flowing.wait()
        link.cut()

    def _forward_replies(self, link: Link) -> None:
        with suppress(OSError):
            while reply := link.server.recv(65536):
                link.flowing.wait()
                if not link.trapped:
                    link.client.sendall(reply)
        link.flowing.wait()
        _hang_up(link.client)
        link.server_done.set()


def _requests(stream: BinaryIO) -> Iterator[bytes]:
    """Split a client's bytes into whole requests, so that a trap does not depend on how TCP cut them up."""
    request = b""
    header_size = 4  # The start-up message alone has no type byte before its length.
    while len(header := stream.read(header_size)) == header_size:
        request += header + stream.read(int.from_bytes(header[-4:]) - 4)
        if header_size == 4 or header[0] not in UNFINISHED:
            yield request
            request = b""
        header_size = 5


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
