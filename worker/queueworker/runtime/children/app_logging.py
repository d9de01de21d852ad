"""Logging where the app's code runs: our format until the app sets up its own, and the job on every record."""

import functools
import io
import logging
import sys
from collections.abc import Iterable
from typing import Any

from queueworker.jobs.context import running
from queueworker.runtime import stderr

_handler = logging.StreamHandler()


def install() -> None:
    """In the template, before the app is imported."""
    root = logging.getLogger()
    encoding = sys.stderr.encoding
    sys.stderr = sys.__stderr__  # the supervisor's needs a thread that was not forked
    # A stream of its own, which still works after a job has closed sys.stderr.
    raw = io.FileIO(2, "w", closefd=False)
    _handler.setStream(io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True))
    _handler.addFilter(_is_not_shown_by_the_app)
    for supervisors in list(root.handlers):
        _handler.setFormatter(supervisors.formatter)
        root.removeHandler(supervisors)
    root.addHandler(_handler)
    logging.lastResort = _handler
    _give_way_to_basic_config()
    _label_records()


def never_wait() -> None:
    stderr.never_wait()
    _handler.setStream(sys.stderr)


def spared_loggers() -> list[str]:
    """`dictConfig` disables the loggers that exist. If it has done so, these are the ones that were made after it."""
    loggers = [each for each in logging.root.manager.loggerDict.values() if isinstance(each, logging.Logger)]
    return [each.name for each in loggers if not each.disabled] if any(each.disabled for each in loggers) else []


def enable(names: Iterable[str]) -> None:
    for name in names:
        logging.getLogger(name).disabled = False


def _is_not_shown_by_the_app(record: logging.LogRecord) -> bool:
    return not any(
        isinstance(other, logging.StreamHandler)
        and other.stream in (sys.stdout, sys.stderr)
        and record.levelno >= other.level
        for other in logging.getLogger().handlers
    )


def _give_way_to_basic_config() -> None:
    """`basicConfig` does nothing while the root logger has a handler.

    Ours cannot simply wait outside, because then a plain `logging.info()` would install Python's own format.
    """
    basic_config, root = logging.basicConfig, logging.getLogger()

    @functools.wraps(basic_config)
    def configure(**options: Any) -> None:
        if options.keys() - {"level"}:
            root.removeHandler(_handler)
            basic_config(**options)
        elif options.get("level") is not None and root.handlers in ([], [_handler]):
            root.setLevel(options["level"])

    logging.basicConfig = configure


def _label_records() -> None:
    """A filter would miss handlers that are added later, and a record factory makes `extra={"job_id": 1}` raise."""
    make_record = logging.Logger.makeRecord

    @functools.wraps(make_record)
    def make_labelled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if job := running.get(None):
            vars(record).setdefault("job_id", job.id)
            vars(record).setdefault("job_name", job.name)
        return record

    logging.Logger.makeRecord = make_labelled_record  # type: ignore[method-assign]
