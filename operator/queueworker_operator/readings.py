"""What a database last said about a pool: its figures, or why there are none."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from queueworker.storage.figures.coverage import Coverage
from queueworker.storage.figures.demand import OomFailure
from queueworker.storage.figures.failing import FailingJob
from queueworker.storage.figures.server import ServerStats
from queueworker.storage.figures.stats import QueueStats
from queueworker_operator.pool import Problem

DATABASE_UNAVAILABLE = "DatabaseUnavailable"
NEEDS_OWN_CONNECTION = "NeedsOwnConnection"
OWN_CONNECTION_ADVICE = "If only workers can connect this way, set spec.database.operatorSecretKeyRef"


@dataclass(frozen=True)
class Figures:
    queues: Mapping[str, QueueStats] = field(default_factory=dict)
    needed_pods: int = 0
    unknown_jobs: int = 0  # waiting jobs with a name that the workers do not know; counted for autoscaled pools only
    peak_memory: int | None = None
    last_oom: OomFailure | None = None
    failing_job: FailingJob | None = None
    pods_with_long_jobs: frozenset[str] = frozenset()  # their UIDs
    # The rest is the same for all pools of a database.
    database: str = ""
    server: ServerStats = field(default_factory=ServerStats)
    coverage: Coverage = field(default_factory=Coverage)


class Unreadable(Problem):
    """A problem that only the operator has with a database. The pool's workers may be using it without trouble."""


Reading = Figures | Problem
