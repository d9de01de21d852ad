"""What the PostgreSQL server says of itself that matters to a queue."""

from dataclasses import dataclass

import msgspec

from queueworker.storage.connections.database import Database
from queueworker.storage.figures.bounds import Count, Seconds


@dataclass(frozen=True)
class ServerStats:
    # The age of the oldest open transaction. Those of other roles are seen only with pg_read_all_stats.
    oldest_snapshot: Seconds = 0.0
    connections: Count = 0  # to the whole server
    max_connections: Count = 0


# The sessions in pg_stat_activity that keep dead rows from being removed. A running VACUUM is not one of them.
HOLDS_SNAPSHOT = """
datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
AND coalesce(backend_xmin, backend_xid) IS NOT NULL AND query !~* '^vacuum'
"""
_SERVER = f"""
SELECT coalesce(date_part('epoch', now() - min(xact_start) FILTER (WHERE {HOLDS_SNAPSHOT})), 0),
       count(*) FILTER (WHERE datid IS NOT NULL AND usesysid IS NOT NULL),
       current_setting('max_connections')::integer
FROM pg_stat_activity
"""


def server_stats(database: Database) -> ServerStats:
    [(oldest_snapshot, *connections)] = msgspec.convert(database.query(_SERVER), list[tuple[Seconds, Count, Count]])
    return ServerStats(max(oldest_snapshot, 0.0), *connections)
