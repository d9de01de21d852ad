"""What the supervisor and a job process say to each other."""

import signal

from msgspec import Struct

from queueworker.rules.checkpoints import Checkpoint
from queueworker.rules.job import ClaimedJob, Run


class Born(Struct, tag=True):
    """Job process to supervisor, before any of the app's code, which may hang."""

    pid: int


class Ready(Struct, tag=True):
    """Job process or DSN process to supervisor: it can take requests."""


class Handover(Struct, tag=True):
    """Supervisor to job process: run these one after another, or all at once if `shared`."""

    jobs: list[ClaimedJob]
    shared: bool
    entry: int  # the process's place in the flight record
    sent: int  # when, on the monotonic clock


class BeganLate(Struct, tag=True):
    """Job process to supervisor: a job had to wait for the event loop or for a thread. Its time counts from here."""

    id: int
    at: int


class StopJob(Struct, tag=True):
    """Supervisor to job process: raise in this job, which shares the process."""

    id: int


class Stopping(Struct, tag=True):
    """Job process to supervisor: it has raised in the job, which was at this place."""

    id: int
    where: str


class Stopped(Struct, tag=True):
    """Job process to supervisor: the code of a job that was raised in has ended. What it started may run on."""

    id: int
    where: str | None  # from the traceback of a cancelled task, which also covers the tasks that it was waiting for


class Gone(Struct, tag=True):
    """Job process to supervisor: nothing that this stopped job has started is running any more."""

    id: int


class Ended(Struct, tag=True):
    """Job process to supervisor: a run did not succeed."""

    id: int
    run: Run


class Returned(Struct, tag=True):
    """Job process to supervisor: a run succeeded, and its value cannot go on the board."""

    id: int
    started: int
    ended: int
    result: tuple[str | None, str | None]  # as JSON, or why not


class Progress(Struct, tag=True):
    """Job process to supervisor: how far a job is."""

    id: int
    fraction: float
    note: str | None


class Errand(Struct, tag=True):
    """Job process to supervisor: save this checkpoint, or without one, load those of the job."""

    number: int
    job_id: int
    claim: int
    checkpoint: Checkpoint | None = None


class Answer(Struct, array_like=True):
    number: int  # of its errand
    checkpoints: dict[str, str] = {}
    refused: bool = False  # the job no longer belongs to the run
    error: tuple[str, str | None] | None = None  # what the database said, and its SQLSTATE


class Answers(Struct, tag=True):
    """Supervisor to job process, on the socket for answers."""

    answers: list[Answer]


class Nudge(Struct, tag=True):
    """Job process to supervisor: look at the board."""

    handover_done: bool  # no more jobs of the handover will start
    restart: bool  # a job has asked for a new process, or has spoiled this one


Message = (
    Born
    | Ready
    | Handover
    | BeganLate
    | StopJob
    | Stopping
    | Stopped
    | Gone
    | Ended
    | Returned
    | Progress
    | Errand
    | Answers
    | Nudge
)

# Supervisor to job process: dump your stack, and raise in the job that the board names.
# Windows lacks this signal, and imports this module to run jobs inside a test.
STOP_SIGNAL = getattr(signal, "SIGVTALRM", signal.SIGTERM)
