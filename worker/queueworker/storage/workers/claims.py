"""Claiming jobs. The routines are in search.sql and claim.sql."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from time import monotonic

import msgspec
from msgspec import Struct

from queueworker.rules.handout import Mode
from queueworker.rules.job import ClaimedJob
from queueworker.rules.new_job import ARGS_SEPARATOR
from queueworker.rules.pace import MAX_WAIT
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_array, raw_json
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.results import Successes

Bookmark = tuple[int, str, int]  # the negated priority, place and id of a job

MAX_CLAIM_BYTES = 4 * 1024 * 1024

COMMON_LANE = ""
_CLAIM = resolve("""
CALL routine.claim_jobs($1, $2, $3, $4, $5, $6, $7, ROW($8, $9, $10, $11, $12, $13), NULL, NULL, NULL, NULL)
""").encode()
_NO_SUCCESSES = (None,) * 6


def new_claim_id() -> int:
    """Random, because the id fences off late results, and a sequence repeats itself after a failover or a restore."""
    return secrets.randbits(63)


@dataclass(frozen=True, kw_only=True)
class ClaimRequest:
    id: int = field(default_factory=new_claim_id)
    worker_id: str
    queues: Sequence[str]
    modes: Mapping[str, Mode]
    free: int  # processes
    threads: int = 0  # free seats of each kind
    tasks: int = 0
    limit: int
    empty: bool  # the worker has no job
    # By queue and lane. A queue without any is read from its start.
    bookmarks: Mapping[str, Mapping[str, Bookmark]] = field(default_factory=dict)
    last_lanes: Mapping[str, str] = field(default_factory=dict)  # by queue, `lane` of the last claim from it
    successes: Successes | None = None  # to record in the same commit


class ClaimStatus(Struct, frozen=True):
    blocked: bool = False  # the next job needs more room than the worker has
    ask_again_in: float | None = None  # seconds until a limit lets more jobs through
    found_empty: list[str] = []  # queues
    looked_at: str = ""  # the bookmark for those queues: jobs that come later usually have a later run_at
    bookmarks: dict[str, Bookmark] = {}  # by lane, for the queue that the jobs are from
    lane: str = COMMON_LANE  # the jobs' lane if they take turns
    search_seconds: float = 0.0
    recorded: int | None = None  # how many of the successes it recorded; None if that failed


@dataclass(frozen=True)
class ClaimReply:
    jobs: list[ClaimedJob]
    size: int  # of their arguments
    status: ClaimStatus


_decode_status = msgspec.json.Decoder(ClaimStatus).decode
_decode_columns = msgspec.json.Decoder(
    tuple[
        str, list[int], list[int], list[int | None], list[dict[str, str] | None], list[float | None], list[ClaimedJob]
    ]
).decode


def claim(database: Database, request: ClaimRequest) -> ClaimReply:
    room = request.free, request.threads, request.tasks, request.limit, MAX_CLAIM_BYTES, request.empty, MAX_WAIT
    params = (
        raw_json(request.id),
        request.worker_id.encode(),
        raw_array(request.queues),
        raw_json(request.modes),
        b"(%d,%d,%d,%d,%d,%d,%g,%g)" % (*room, database.deadline or math.inf),
        raw_json(request.bookmarks),
        raw_json(request.last_lanes),
    )
    with database.connection():  # connect before reading the clock
        sent = monotonic()  # before the database reads its own, so that no deadline comes out too late
        successes = request.successes.parameters() if request.successes else _NO_SUCCESSES
        [(status, columns, names, arguments)] = database.call(_CLAIM, (*params, *successes), alone=True)
    jobs = _assemble(request.id, columns, names, arguments, sent) if columns else []
    return ClaimReply(jobs, len(arguments), _decode_status(status))


def _assemble(claim_id: int, columns: bytes, names: bytes, arguments: bytes, sent: float) -> list[ClaimedJob]:
    """The arguments stay bytes: only the job's own process parses them, so bad ones can hurt nobody else."""
    queue, ids, waits, batches, metas, time_left, described = _decode_columns(columns)
    name_of_each, args_of_each = names.decode().split("\n"), arguments.split(ARGS_SEPARATOR)
    rest = args_of_each, batches or repeat(None), metas or repeat(None)
    jobs = list(map(ClaimedJob, ids, repeat(claim_id), name_of_each, repeat(queue), waits, *rest))
    if described:
        position = dict(zip(ids, count(), strict=False))
        for job in described:
            n = position[job.id]
            job.claim, job.waited, job.args, job.meta = claim_id, waits[n], args_of_each[n], jobs[n].meta
            jobs[n] = job
    for job, seconds in zip(jobs, time_left, strict=False):
        job.expires_at = None if seconds is None else sent + seconds
    return jobs
