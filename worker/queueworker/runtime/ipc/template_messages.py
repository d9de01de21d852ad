"""What the supervisor says to the template and the DSN process, and they to it."""

import struct

from msgspec import Struct

from queueworker.rules.job import JobKind
from queueworker.rules.schedules import Schedule


class Catalog(Struct, tag=True):
    """Template to supervisor: the app has been imported."""

    kinds: dict[str, JobKind]
    schedules: dict[str, Schedule]
    queues: list[str]
    dsn: str | None
    has_dsn_function: bool


class Library(Struct, array_like=True):
    """A module, with what the app had put into the environment before it imported it."""

    name: str
    file: bytes
    environment: dict[bytes, bytes]


class Imports(Struct):
    libraries: list[Library]  # in the order of their import
    own: list[str]
    spared_loggers: list[str]


class Unforkable(Struct, tag=True):
    """Template to supervisor, before the catalog: this template leaves, and another is to hold the libraries."""

    reason: str
    imports: Imports


class Preloaded(Struct, tag=True):
    """That other template to supervisor: it holds the libraries, except for these modules."""

    left_out: list[str]


class ImportFailed(Struct, tag=True):
    message: str


class Exited(Struct, tag=True):
    """Template to supervisor. A negative code is a signal."""

    slot: int
    code: int


class DsnRequest(Struct, tag=True):
    """Supervisor to DSN process: call the app's `dsn` function."""


class DsnReply(Struct, tag=True):
    dsn: str = ""
    problem: str | None = None


Message = Catalog | Unforkable | Preloaded | ImportFailed | Exited | DsnRequest | DsnReply

# Supervisor to template: the slot to fork a process for. It is not a Message because descriptors go with it.
FORK_REQUEST = struct.Struct("=I")
DSN_PROCESS = 2**32 - 1  # in place of a slot
