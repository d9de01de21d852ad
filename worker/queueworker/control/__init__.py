"""Looking at jobs and changing them. `app.control` is a Control, and `Control.connect(dsn)` needs no app."""

from queueworker.control.changes import Changes, Preview
from queueworker.control.consequences import Consequences
from queueworker.control.control import Control
from queueworker.control.doctor import Finding
from queueworker.control.explanations import Explanation
from queueworker.control.filters import Filter
from queueworker.control.tallies import Tally
from queueworker.storage.people.browse import BatchInfo, CheckpointInfo, JobInfo, JobSummary, Page, RunInfo

__all__ = [
    "BatchInfo",
    "Changes",
    "CheckpointInfo",
    "Consequences",
    "Control",
    "Explanation",
    "Filter",
    "Finding",
    "JobInfo",
    "JobSummary",
    "Page",
    "Preview",
    "RunInfo",
    "Tally",
]
