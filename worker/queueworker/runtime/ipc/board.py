"""Memory that a job process shares with the supervisor.

Writing to it takes no system call, and what was written outlives the writer. So a process reports every start
and success as it happens for next to nothing, and its death never repeats a job that it had finished.
"""

import mmap
import struct
from itertools import pairwise
from typing import NamedTuple

from queueworker.rules.pace import MAX_CLAIM

# Indexes of 64-bit words. Times are readings of the monotonic clock, in nanoseconds.
JOB = 0  # the job whose code is running, or 0
STARTED = 1  # when it started
START_BY = 2  # after this, no job of the handover but its first may start
STOPPING = 3  # 1 once the worker has begun to shut down
STOP = 4  # the job that the stop signal is meant for
_SUCCESSES = 5  # how many the process has added
_TEXT_FREED = 6  # the position up to which the process may overwrite the text
_WORDS = 7

# One ring has an entry for each success: id, started, ended, and the position in the text after its return value.
_ENTRY = struct.Struct("=4q")
_ENTRY_BYTES = _ENTRY.size
# The supervisor never has more jobs than this out with one process, so that ring cannot overflow.
_MOST_ENTRIES = MAX_CLAIM
# The text is a second ring, which holds the return values end to end. A position in it only ever grows.
_TEXT_BYTES = 128 * 1024
_FIRST_POSITION = 1  # not 0, which marks a word that has not been written


class Successes(NamedTuple):
    ids: list[int]
    started: list[int]
    ended: list[int]
    values: list[str]  # as JSON, and "" for a job that returned None


class Board:
    """Nothing that a process writes into a ring is 0, and the supervisor zeroes what it has read.

    That is how it notices when an ARM processor shows it the count of successes before their contents.
    """

    def __init__(self) -> None:
        self.words = memoryview(mmap.mmap(-1, 8 * _WORDS)).cast("q")
        self._entries = mmap.mmap(-1, _ENTRY_BYTES * _MOST_ENTRIES)
        self._text = mmap.mmap(-1, _TEXT_BYTES)
        self._taken = 0
        self._text_taken = self._text_written = _FIRST_POSITION

    def reset(self) -> None:
        """Supervisor: make it ready for a new process."""
        self.words[JOB] = self.words[STOP] = self.words[STOPPING] = self.words[_SUCCESSES] = self._taken = 0
        self.words[_TEXT_FREED] = self._text_taken = _FIRST_POSITION

    def add_success(self, job_id: int, started: int, ended: int, value: bytes = b"") -> bool:
        """Job process. Returns False, and adds nothing, if there is no room for the value."""
        words = self.words
        if value:
            end = self._text_written + len(value)
            if end > words[_TEXT_FREED] + _TEXT_BYTES:
                return False
            _write(self._text, self._text_written, value)
            self._text_written = end
        count = words[_SUCCESSES]
        at = _ENTRY_BYTES * (count % _MOST_ENTRIES)
        _ENTRY.pack_into(self._entries, at, job_id, started, ended, self._text_written)
        words[_SUCCESSES] = count + 1
        return True

    def take_successes(self) -> Successes | None:
        """Supervisor: those that were added since the last call."""
        self.words[_TEXT_FREED] = self._text_taken  # one call late, so that our zeroes cannot land on new text
        if (added := self.words[_SUCCESSES]) == self._taken:
            return None
        entries = _read(self._entries, _ENTRY_BYTES * self._taken, _ENTRY_BYTES * added)
        words = memoryview(entries).cast("q").tolist()
        if 0 in words:
            return None
        first = self._text_taken
        text = _read(self._text, first, words[-1])
        if 0 in text:
            return None
        _write(self._entries, _ENTRY_BYTES * self._taken, bytes(len(entries)))
        _write(self._text, first, bytes(len(text)))
        if text:
            values = [text[start - first : end - first].decode() for start, end in pairwise([first, *words[3::4]])]
        else:
            values = [""] * (added - self._taken)
        self._taken, self._text_taken = added, words[-1]
        return Successes(words[0::4], words[1::4], words[2::4], values)


def _write(ring: mmap.mmap, position: int, data: bytes) -> None:
    size = len(ring)
    at = position % size
    if (end := at + len(data)) <= size:
        ring[at:end] = data
    else:
        room = size - at
        ring[at:], ring[: end - size] = data[:room], data[room:]


def _read(ring: mmap.mmap, start: int, end: int) -> bytes:
    at = start % len(ring)
    before_the_wrap = ring[at : at + end - start]
    return before_the_wrap + ring[: end - start - len(before_the_wrap)]
