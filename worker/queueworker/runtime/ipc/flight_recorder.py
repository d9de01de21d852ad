"""Keeps the flight record current through a memory map, since an OOM kill leaves no time to write anything."""

import mmap
import os
from pathlib import Path

from queueworker.errors import InvalidSetting
from queueworker.rules import flight_record as record


class FlightRecorder:
    """Made before any fork, so that all processes share the map. Without a path it writes to memory only."""

    def __init__(self, path: str | None, worker_id: str, limit: int, slots: int) -> None:
        self._path = path
        self._worker_id = worker_id
        self._begun = False
        self._blank = record.blank(worker_id, limit, slots)
        if path is None:
            self._map = mmap.mmap(-1, len(self._blank))
            return
        try:
            with Path(path).open("a+b") as file:  # in place: Kubernetes bind-mounts the file
                file.truncate(len(self._blank))
                self._map = mmap.mmap(file.fileno(), len(self._blank))
                file.truncate(0)
        except OSError as error:
            raise InvalidSetting(f"cannot keep the flight record in {path}: {error.strerror}") from None

    def begin(self) -> None:
        """Write the first record. Until now the file is empty, and a write to the map would be a SIGBUS.

        Kubernetes shows the end of the log in place of an empty file, which helps when a worker fails to start.
        """
        if self._path:
            os.truncate(self._path, len(self._blank))
        self._map[:] = self._blank
        self._begun = True

    def entry(self, slot: int) -> memoryview:
        """Where a slot's process writes `record.JOB % id`. Slots that do not fit get a place outside the record."""
        if not self.lists(slot):
            return memoryview(bytearray(record.JOB % 0))
        at = record.JOBS_AT + slot * record.JOB_BYTES
        return memoryview(self._map)[at : at + record.JOB_BYTES]

    def lists(self, slot: int) -> bool:
        return slot < record.MAX_JOBS

    def note_limit(self, limit: int) -> None:
        header = record.HEADER % (self._worker_id.encode(), record.mebibytes(limit))
        self._blank = header + self._blank[record.USAGE_AT :]
        if self._begun:
            self._map[: record.USAGE_AT] = header

    def note_usage(self, used: int, leftover: int) -> None:
        if self._begun:
            usage = record.USAGE % (record.mebibytes(used), record.mebibytes(leftover))
            self._map[record.USAGE_AT : record.MORE_AT] = usage

    def note_leftovers(self, visitors: int, *, dirty: bool) -> None:
        if self._begun:
            self._map[-record.LEFTOVERS_BYTES :] = record.LEFTOVERS % (record.mebibytes(visitors), dirty)

    def note_unlisted_jobs(self, any_running: bool) -> None:
        if self._begun:
            self._map[record.MORE_AT : record.JOBS_AT] = record.MORE % any_running

    def note_memory(self, slot: int, job_id: int, at_start: int, lately: int) -> None:
        entry, at = self.entry(slot), record.JOB_MEMORY_AT
        if entry[:at] == (record.JOB % job_id)[:at]:  # else the process has moved on since it was measured
            entry[at:-1] = record.JOB_MEMORY % (record.mebibytes(at_start), record.mebibytes(lately))
