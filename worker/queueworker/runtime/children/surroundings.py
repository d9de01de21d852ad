"""Each job starts from the surroundings that the start hooks left, whatever the job before it has changed."""

import asyncio
import contextvars
import decimal
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from queueworker.jobs.context import running
from queueworker.runtime.children.event_loop import loop_if_made, process_loop

# Audit events after which something may have to be put back. Making an event loop shows as a new socket.
_TELLING_EVENTS = ("os.chdir", "socket.__new__")


class Surroundings:
    def __init__(self) -> None:
        self._context = _current_context()
        self._renewals = _renewals(self._context)
        self._directory = os.open(".", os.O_PATH)
        self._variables: dict[str, str | None] = {}  # the first value of each that a job has changed
        self._threads_of_the_app = set(threading.enumerate()) - {threading.current_thread()}
        self._streams = sys.stdin, sys.stdout, sys.stderr
        # Checking the directory and the loop after every job would cost as much as a quick job. So an audit hook
        # removes each event that happens from this dict. The hook is `dict.pop`, because a Python function would slow
        # down every audited call.
        self._not_seen: dict[str, object] = dict.fromkeys(_TELLING_EVENTS)
        sys.addaudithook(self._not_seen.pop)
        os.putenv, os.unsetenv = self._watched(os.putenv), self._watched(os.unsetenv)

    def new_context(self) -> contextvars.Context:
        context = self._context.copy()
        for renew in self._renewals:
            context.run(renew)
        return context

    def restore(self) -> bool:
        """Put back what belongs to the whole process, while no job runs. False if only a new process will do."""
        sys.stdin, sys.stdout, sys.stderr = self._streams
        if self._variables or len(self._not_seen) < len(_TELLING_EVENTS):
            self._undo_changes()
        return self.are_usable()

    def are_usable(self) -> bool:
        _, stdout, stderr = self._streams
        try:
            is_closed = getattr(stdout, "closed", False) or getattr(stderr, "closed", False)
        except ValueError:  # a job has detached it
            return False
        return not (is_closed or ((loop := loop_if_made()) and loop.is_closed()))

    def _watched(self, change: Callable[..., None]) -> Callable[..., None]:
        """Wrap `os.putenv` or `os.unsetenv`. `os.environ` calls them while it still has the old value."""

        def note_and_change(name: str | bytes, /, *value: object) -> None:
            change(name, *value)
            name = os.fsdecode(name)
            by_the_apps_thread = not running.get(None) and threading.current_thread() in self._threads_of_the_app
            if by_the_apps_thread or _is_importing():  # keep it, since the next job will not set it again
                self._variables.pop(name, None)
            else:
                self._variables.setdefault(name, os.environ.get(name))

        return note_and_change

    def _undo_changes(self) -> None:
        if "os.chdir" not in self._not_seen:
            with suppress(OSError):
                os.chdir(self._directory)
        for name, value in list(self._variables.items()):
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._variables.clear()
        if "socket.__new__" not in self._not_seen:
            asyncio.set_event_loop(process_loop())  # asyncio.run() leaves none
        self._not_seen.update(dict.fromkeys(_TELLING_EVENTS))


def _is_importing() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__" for frame in frames)


def _current_context() -> contextvars.Context:
    """Without `decimal`'s settings while they are the defaults, which a job that needs them gets anew anyway."""
    context, defaults = contextvars.Context(), repr(decimal.Context())
    for variable, value in contextvars.copy_context().items():
        if not (type(value) is decimal.Context and repr(value) == defaults):
            context.run(variable.set, value)
    return context


def _renewals(context: contextvars.Context) -> list[Callable[[], None]]:
    """A copy of a context still shares the objects in it, and these libraries change theirs in place."""
    renewals: list[Callable[[], None]] = []
    if any(isinstance(value, decimal.Context) for value in context.values()):
        renewals.append(lambda: decimal.setcontext(decimal.getcontext().copy()))
    scope: Any = getattr(sys.modules.get("sentry_sdk"), "Scope", None)
    if hasattr(scope, "fork"):  # since version 2
        renewals.append(lambda: scope.set_current_scope(scope.get_current_scope().fork()))
        renewals.append(lambda: scope.set_isolation_scope(scope.get_isolation_scope().fork()))
    return renewals
