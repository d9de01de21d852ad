"""Has the supervisor save and load checkpoints, so that a job process needs no connection.

Answers come over a socket of their own, because a job may ask from any thread, while the main one is running a job
or reading other messages. A thread reads that socket, from the first errand on.
"""

import asyncio
import contextvars
import os
import signal
import threading
from collections import defaultdict
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue

from queueworker.errors import DatabaseError, QueueWorkerError
from queueworker.rules.checkpoints import Checkpoint, superseded
from queueworker.rules.job import ClaimedJob
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.messages import STOP_SIGNAL, Answer, Answers, Errand

# A thread gets the exception of a timeout or a cancel only when it runs Python code.
_LONGEST_WAIT = 0.05


class Errands:
    def __init__(self, channel: Channel, answers: Channel) -> None:
        self._channel = channel
        self._answers = answers
        self._pid = os.getpid()
        self._numbers = count()
        self._waiting: dict[int, SimpleQueue[Answer] | asyncio.Future[Answer]] = {}

    def save(self, checkpoint: Checkpoint) -> None:
        self._ask(Errand(next(self._numbers), checkpoint.job_id, checkpoint.claim, checkpoint))

    async def save_async(self, checkpoint: Checkpoint) -> None:
        await self._ask_async(Errand(next(self._numbers), checkpoint.job_id, checkpoint.claim, checkpoint))

    def load(self, job: ClaimedJob) -> dict[str, str]:
        return self._ask(Errand(next(self._numbers), job.id, job.claim))

    async def load_async(self, job: ClaimedJob) -> dict[str, str]:
        return await self._ask_async(Errand(next(self._numbers), job.id, job.claim))

    def _ask(self, errand: Errand) -> dict[str, str]:
        self._waiting[errand.number] = box = SimpleQueue[Answer]()
        self._send(errand)
        while True:
            with suppress(Empty):
                return _unpack(errand, box.get(timeout=_LONGEST_WAIT))

    async def _ask_async(self, errand: Errand) -> dict[str, str]:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[errand.number] = future
        self._send(errand)
        return _unpack(errand, await future)

    def _send(self, errand: Errand) -> None:
        if os.getpid() != self._pid:
            raise QueueWorkerError("a process that a job has forked can save only with `connection=`")
        if errand.number == 0:
            # In an empty context, or it would count as a thread of this job's.
            reader = threading.Thread(target=self._read, name="queueworker-checkpoints", daemon=True)
            contextvars.Context().run(reader.start)
        signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])  # its exception would cut a long message in two
        try:
            self._channel.send(errand)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP_SIGNAL])

    def _read(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are to interrupt the main thread
        while self._pass_on(self._answers.receive()):
            pass

    def _pass_on(self, message: object) -> bool:
        if not isinstance(message, Answers):
            return False
        by_loop = defaultdict(list)
        for answer in message.answers:
            waiter = self._waiting.pop(answer.number)
            if isinstance(waiter, SimpleQueue):
                waiter.put(answer)
            else:
                by_loop[waiter.get_loop()].append((waiter, answer))
        for loop, answered in by_loop.items():
            with suppress(RuntimeError):  # it has been closed
                loop.call_soon_threadsafe(_resolve, answered)
        return True


def _resolve(answered: list[tuple[asyncio.Future[Answer], Answer]]) -> None:
    for future, answer in answered:
        if not future.cancelled():
            future.set_result(answer)


def _unpack(errand: Errand, answer: Answer) -> dict[str, str]:
    if answer.refused:
        raise superseded(errand.job_id)
    if answer.error:
        raise DatabaseError(*answer.error)
    return answer.checkpoints
