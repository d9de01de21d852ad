"""Limits on the values in a database's answers, which msgspec checks as it decodes them.

The operator cannot trust the databases that it reads, and these values end up in its status and metrics.
"""

from typing import Annotated

from msgspec import Meta

MOST_QUEUES = 256  # of one pool
MOST_JOB_NAMES = 5000
LONGEST_QUEUE_NAME = 100

Count = Annotated[int, Meta(ge=0, le=2**53)]
JobId = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
Name = Annotated[str, Meta(max_length=300)]  # of a job or a worker
QueueNames = Annotated[tuple[Annotated[str, Meta(max_length=LONGEST_QUEUE_NAME)], ...], Meta(max_length=MOST_QUEUES)]
JobNames = Annotated[frozenset[Name], Meta(max_length=MOST_JOB_NAMES)]
