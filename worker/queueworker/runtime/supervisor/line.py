"""The supervisor's sockets to one job process, and the pipe that the process dumps its stack into. None blocks."""

import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

from queueworker.runtime.ipc.channel import Channel, Message, frame
from queueworker.runtime.ipc.messages import Answers
from queueworker.runtime.supervisor.forker import Forker


class Line:
    def __init__(self, index: int, forker: Forker, selector: BaseSelector) -> None:
        """Has the template fork a process. When there is something to read or to write, `selector` gives `index`."""
        (ours, theirs), (answering, answered) = socket.socketpair(), socket.socketpair()
        self._stack_pipe, stack_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        forker.request(index, [theirs.fileno(), stack_end, answered.fileno()])
        theirs.close()
        answered.close()
        os.close(stack_end)
        self._channel = Channel(ours)
        self._main = _Outbox(ours, selector, index, EVENT_READ)
        self._answers = _Outbox(answering, selector, index, 0)
        self._stacks = b""

    @property
    def hung_up(self) -> bool:
        return self._channel.hung_up

    def send(self, message: Message) -> None:
        self._main.send(message)

    def answer(self, answers: Answers) -> None:
        self._answers.send(answers)

    def write(self) -> None:
        self._main.write()
        self._answers.write()

    def receive(self) -> Iterator[Message]:
        messages = self._channel.available()
        if self.hung_up:
            self._main.give_up()
        return messages

    def stacks(self) -> bytes:
        """All that has been dumped so far."""
        with suppress(BlockingIOError):
            self._stacks += os.read(self._stack_pipe, 65536)
        return self._stacks

    def hang_up(self) -> None:
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        for outbox in self._main, self._answers:
            outbox.give_up()
            outbox.socket.close()
        os.close(self._stack_pipe)


class _Outbox:
    """Keeps what a socket cannot take yet, and has the selector watch for room. It always watches for `usual`."""

    def __init__(self, sock: socket.socket, selector: BaseSelector, index: int, usual: int) -> None:
        self.socket = sock
        self._selector = selector
        self._index = index
        self._usual = usual
        self._unsent: deque[memoryview] = deque()
        self._events = 0
        self._is_open = True
        self._watch(usual)

    def send(self, message: Message) -> None:
        if self._is_open:
            self._unsent.append(memoryview(frame(message)))
            self.write()

    def write(self) -> None:
        try:
            while self._unsent:
                rest = self._unsent[0][self.socket.send(self._unsent[0], socket.MSG_DONTWAIT) :]
                self._unsent.popleft()
                if rest:
                    self._unsent.appendleft(rest)
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
        if self._is_open:
            self._watch(self._usual | EVENT_WRITE if self._unsent else self._usual)

    def give_up(self) -> None:
        self._is_open = False
        self._unsent.clear()
        self._watch(0)

    def _watch(self, events: int) -> None:
        if events == self._events:
            return
        if not events:
            self._selector.unregister(self.socket)
        elif self._events:
            self._selector.modify(self.socket, events, self._index)
        else:
            self._selector.register(self.socket, events, self._index)
        self._events = events
