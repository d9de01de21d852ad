"""Messages over a socket pair."""

import socket
import struct
import threading
from collections.abc import Iterator

import msgspec

from queueworker.runtime import heap
from queueworker.runtime.ipc import messages, template_messages
from queueworker.units import MIB

Message = messages.Message | template_messages.Message

_LENGTH = struct.Struct("=I")
_LARGE = MIB
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Message).decode


def frame(message: Message) -> bytes:
    body = _encode(message)
    return _LENGTH.pack(len(body)) + body


class Channel:
    """One end of a socket pair."""

    def __init__(self, sock: socket.socket) -> None:
        sock.settimeout(None)  # an app may have set a default timeout for all sockets
        self.socket = sock
        self.hung_up = False
        self._buffer = bytearray()
        self._had_large = False
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        with self._sending:  # a job's threads can report progress
            self.socket.sendall(frame(message))

    def receive(self) -> Message | None:
        """Wait for the next message. None when the other end has gone."""
        if self._had_large:  # the caller has by now dropped the last message, which was over 1 MiB
            self._had_large = False
            heap.give_back_free_pages()
        while (message := self._next()) is None and self._fill(0):
            pass
        return message

    def available(self) -> Iterator[Message]:
        """The messages that have arrived, without waiting."""
        while self._fill(socket.MSG_DONTWAIT):
            pass
        return iter(self._next, None)

    def _fill(self, flags: int) -> bool:
        try:
            data = self.socket.recv(65536, flags)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        self.hung_up = not data
        self._buffer += data
        return bool(data)

    def _next(self) -> Message | None:
        if len(self._buffer) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
        if len(self._buffer) < end:
            return None
        message: Message = _decode(memoryview(self._buffer)[_LENGTH.size : end])
        del self._buffer[:end]
        if end > _LARGE:
            self._had_large = True
            heap.give_back_free_pages()
        return message
