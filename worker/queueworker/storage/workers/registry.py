"""The worker table: who is alive, by the database's clock."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from queueworker.rules.asking import Peers
from queueworker.rules.job import Policy
from queueworker.rules.schedules import Schedule
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import RELEASE


@dataclass(frozen=True, kw_only=True)
class Registration:
    id: str
    name: str
    queues: Sequence[str]
    concurrency: int
    lease: float
    policies: Mapping[str, Policy]
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    app: str = ""
    pool: str | None = None
    revision: str = ""
    pod_uid: str | None = None
    memory_limit: int | None = None
    shutdown_timeout: float | None = None

    @cached_property
    def edition(self) -> str:
        """The same for all workers that declare the same."""
        return hashlib.sha256(msgspec.json.encode([self.policies, self.schedules], order="sorted")).hexdigest()[:20]


@dataclass(frozen=True)
class Vitals:
    """What changes while a worker runs."""

    memory_used: int | None = None
    memory_limit: int | None = None  # None: as it was
    clean_claim: int | None = None


_UNKNOWN = Vitals()


def register(database: Database, worker: Registration) -> None:
    database.query(
        """
        WITH edition AS (
            INSERT INTO queueworker.edition (id) VALUES (%(edition)s) ON CONFLICT DO NOTHING
        )
        INSERT INTO queueworker.worker (
            id, name, app, pool, revision, pod_uid, queues, concurrency, memory_limit, policies, edition, release,
            shutdown_timeout, expires_at
        )
        VALUES (%(id)s, %(name)s, %(app)s, %(pool)s, %(revision)s, %(pod_uid)s, %(queues)s, %(concurrency)s,
                %(memory_limit)s, %(policies)s, %(edition)s, %(release)s, %(shutdown_timeout)s,
                now() + make_interval(secs => %(lease)s))
        ON CONFLICT (id) DO UPDATE SET renewed_at = now(), expires_at = excluded.expires_at
        """,
        vars(worker)
        | {"queues": literals.array(worker.queues), "policies": literals.json(worker.policies)}
        | {"edition": worker.edition, "release": RELEASE},
    )


def renew(database: Database, worker: Registration, vitals: Vitals = _UNKNOWN, *, stopping: bool = False) -> list[int]:
    """Extend the lease. Returns the claims that the database has for this worker."""
    rows = database.query(
        """
        UPDATE queueworker.worker
        SET renewed_at = now(), expires_at = now() + make_interval(secs => %(lease)s), stopping = %(stopping)s,
            memory_used = %(memory_used)s, memory_limit = coalesce(%(memory_limit)s, memory_limit),
            clean_claim = %(clean_claim)s,
            -- After a gap in its renewals a worker rescues nothing for a while: others may have had the same gap.
            steady_since = CASE WHEN now() - renewed_at > make_interval(secs => %(lease)s / 2.0) THEN now()
                                ELSE steady_since END
        WHERE id = %(id)s
        RETURNING ARRAY(SELECT id FROM queueworker.claim WHERE worker_id = %(id)s)
        """,
        vars(vitals) | {"id": worker.id, "lease": worker.lease, "stopping": stopping},
    )
    if not rows:  # not yet there, or pruned, or lost in a failover
        register(database, worker)
        return renew(database, worker, vitals, stopping=stopping)
    return list(rows[0][0])


def deregister(database: Database, worker_id: str) -> None:
    """Leave. If a claim remains, the row stays as a dead worker's, so that rescue finds the job options.

    That row has `expires_at = renewed_at`, which shows that the worker left and was not lost.
    """
    database.query(
        """
        WITH gone AS (
            DELETE FROM queueworker.worker
            WHERE id = %(id)s AND NOT EXISTS (SELECT FROM queueworker.claim WHERE worker_id = %(id)s)
            RETURNING id
        )
        UPDATE queueworker.worker SET renewed_at = now(), expires_at = now()
        WHERE id = %(id)s AND NOT EXISTS (SELECT FROM gone)
        """,
        {"id": worker_id},
    )


def look_around(database: Database, worker_id: str) -> tuple[bool, Peers]:
    """Whether someone has asked the worker to restart, and its peers."""
    [(restart, others, ahead)] = database.query(
        """
        SELECT bool_or(me.restart_requested), count(other.id), count(*) FILTER (WHERE other.id < me.id)
        FROM queueworker.worker me LEFT JOIN queueworker.worker other
          ON other.id <> me.id AND other.expires_at > now() AND NOT other.stopping
         AND other.edition = me.edition AND other.queues = me.queues
        WHERE me.id = %s
        """,
        (worker_id,),
    )
    return bool(restart), Peers(total=others + 1, ahead=ahead)
