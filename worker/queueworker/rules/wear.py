"""When a job process is replaced, and when its successor has to start so as to be ready by then."""

from typing import NamedTuple


class Life(NamedTuple):
    """A number of jobs and of seconds. As a limit, 0 means none."""

    jobs: int
    seconds: float


def worn_by(lived: Life, limit: Life) -> str | None:
    if 0 < limit.jobs <= lived.jobs:
        return "max_jobs"
    return "max_time" if 0 < limit.seconds <= lived.seconds else None


def needs_successor(lived: Life, limit: Life, start_seconds: float) -> bool:
    """Whether the process will be worn by the time that a new one is ready.

    If a start takes 0.1 s and the process runs 2,000 jobs a second, that is 200 jobs before its limit.
    """
    rate = lived.jobs / max(lived.seconds, start_seconds, 1e-9)
    return worn_by(Life(lived.jobs + int(rate * start_seconds), lived.seconds + start_seconds), limit) is not None
