"""Tracebacks and stack dumps as they are stored: without our own frames, and of bounded length."""

import importlib
import re
import traceback
from pathlib import Path

from queueworker.text import storable

MAX_CHARS = 32_000
JOB_FRAME = "queueworker_job_"  # followed by its id, the name of a frame in each thread that runs a job

_PLUMBING = (f"{Path(__file__).parent.parent}/", f"{Path(importlib.__file__).parent}/", "<frozen importlib")
# What a job process inherited from the command line and the template, and faulthandler's list of modules.
_BELOW_THE_JOB = re.compile(r'^  File ".*/children/job_process\.py".*\n?(  File .*\n?)*|^Extension modules:.*', re.M)
_READER_OF_ANSWERS = re.compile(r'^Thread .*\n(  File .*\n)*?  File ".*/errands\.py".* in _read\n(  File .*\n?)*', re.M)


def format_error(error: BaseException) -> str:
    """One line that says what it is, an empty line, and the traceback."""
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    report.stack[:] = _users_frames(report.stack)
    message = str(report)[:300].strip().partition("\n")[0]
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return shorten(f"{summary}\n\n{''.join(report.format()).rstrip()}")


def describe_place(stack: traceback.StackSummary) -> str:
    return shorten("".join(["It was here:\n", *traceback.format_list(_users_frames(stack))]).rstrip())


def crashed_job(dump: bytes) -> int | None:
    """The job whose thread faulthandler has shown as the one that crashed."""
    found = re.search(rf"^Fatal Python error.* in {JOB_FRAME}(\d+)$", dump.decode(errors="replace"), re.M | re.S)
    return int(found[1]) if found else None


def format_dump(dump: bytes) -> str:
    """From what faulthandler wrote."""
    lines = _BELOW_THE_JOB.sub("", _READER_OF_ANSWERS.sub("", dump.decode(errors="replace"))).splitlines()
    return shorten("\n".join(line for line in lines if not line.startswith(f'  File "{_PLUMBING[0]}')).strip())


def shorten(text: str) -> str:
    if len(text) > MAX_CHARS:
        half = MAX_CHARS // 2
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
    return storable(text)


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in stack if not frame.filename.startswith(_PLUMBING)]
