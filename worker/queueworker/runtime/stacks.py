"""Tracebacks and stack dumps as they are stored: without our own frames, and of bounded length."""

import importlib
import re
import traceback
from pathlib import Path
from types import TracebackType

from queueworker.text import storable

MAX_CHARS = 32_000

_PLUMBING = (f"{Path(__file__).parent.parent}/", f"{Path(importlib.__file__).parent}/", "<frozen importlib")
# What a job process inherited from the command line and the template, and faulthandler's list of modules.
_BELOW_THE_JOB = re.compile(r'^  File ".*/children/job_process\.py".*\n?(  File .*\n?)*|^Extension modules:.*', re.M)


def format_error(error: BaseException) -> str:
    """One line that says what it is, an empty line, and the traceback."""
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    report.stack[:] = _users_frames(report.stack)
    message = str(report)[:300].strip().partition("\n")[0]
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return shorten(f"{summary}\n\n{''.join(report.format()).rstrip()}")


def format_frames(frames: TracebackType | None) -> str:
    return "".join(traceback.format_list(_users_frames(traceback.extract_tb(frames)))).rstrip()


def format_dump(dump: bytes) -> str:
    """From what faulthandler wrote."""
    lines = _BELOW_THE_JOB.sub("", dump.decode(errors="replace")).splitlines()
    return shorten("\n".join(line for line in lines if not line.startswith(f'  File "{_PLUMBING[0]}')).strip())


def shorten(text: str) -> str:
    if len(text) > MAX_CHARS:
        half = MAX_CHARS // 2
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
    return storable(text)


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in stack if not frame.filename.startswith(_PLUMBING)]
