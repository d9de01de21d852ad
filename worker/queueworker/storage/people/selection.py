"""Filters and search, as conditions on `any_job`. Lists, counts and changes share them, and so agree."""

from dataclasses import dataclass
from typing import Any, Literal

from queueworker.rules.search import ARGS_CHARS, ERROR_CHARS
from queueworker.storage.connections import literals

State = Literal["scheduled", "ready", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Jobs that match all that is given. Ages are seconds since the job ended, or else since it was enqueued."""

    ids: tuple[int, ...] | None = None
    states: tuple[State, ...] | None = None
    queue: str | None = None
    name: str | None = None
    reason: str | None = None
    error_type: str | None = None
    batch_id: int | None = None
    older_than: float | None = None
    newer_than: float | None = None
    pattern: str | None = None  # from rules.search


ERROR_SUMMARY = "split_part(substr(error, 1, 400), E'\\n', 1)"
_FIRST_WORD = "split_part(split_part(substr(error, 1, 100), E'\\n', 1), ':', 1)"
ERROR_TYPE = f"CASE WHEN failure_reason = 'exception' THEN {_FIRST_WORD} END"
# PostgreSQL fetches a whole lz4 value even to return its start. So compressed arguments over 64 KiB show as {...}.
CHEAP_ARGS = """CASE WHEN pg_column_size(args) > 65536 AND pg_column_compression(args) IS NOT NULL
    THEN '{...}' ELSE args END"""
MATCHES_SEARCH = f"""(%(pattern)s::text IS NULL OR concat_ws(
    ' ', name, failure_reason, substr({CHEAP_ARGS}, 1, {ARGS_CHARS}), substr(error, 1, {ERROR_CHARS})
) ~ %(pattern)s::text)"""

# A batch and those nested in it. The planner assumes that an array is short, so ARRAY() makes it always hash the ids.
_BATCHES = """SELECT unnest(ARRAY(
    WITH RECURSIVE nested (batch) AS (
        SELECT %(batch_id)s::bigint
        UNION ALL
        SELECT id FROM nested, LATERAL (SELECT id FROM queueworker.batch WHERE parent_id = batch OFFSET 0) AS child
    )
    SELECT batch FROM nested
))"""

# The conditions that an index serves. The planner drops those whose parameter is null.
INDEXED = """
    (%(before)s::bigint IS NULL OR id < %(before)s::bigint)
    AND (%(ids)s::bigint[] IS NULL OR id = ANY (%(ids)s::bigint[]))
    AND (%(finished)s::boolean IS NULL OR finished = %(finished)s::boolean)
    AND (NOT %(unsuccessful)s OR state <> 'succeeded')
    AND (%(ended_as)s::text IS NULL OR NOT finished OR state = %(ended_as)s::text)
"""
MATCHES = f"""
    {INDEXED} AND id >= %(edge)s::bigint
    AND (%(states)s::text[] IS NULL OR state = ANY (%(states)s::text[]))
    AND (%(queue)s::text IS NULL OR queue = %(queue)s::text)
    AND (%(name)s::text IS NULL OR name = %(name)s::text)
    AND (%(reason)s::text IS NULL OR failure_reason = %(reason)s::text)
    AND (%(batch_id)s::bigint IS NULL OR batch_id IN ({_BATCHES}))
    AND (%(older_than)s::float IS NULL
         OR coalesce(finished_at, created_at) < now() - make_interval(secs => %(older_than)s::float))
    AND (%(newer_than)s::float IS NULL
         OR coalesce(finished_at, created_at) > now() - make_interval(secs => %(newer_than)s::float))
    AND (%(error_type)s::text IS NULL OR {ERROR_TYPE} = %(error_type)s::text)
    AND {MATCHES_SEARCH}
"""


def parameters(selection: Selection) -> dict[str, Any]:
    """The parameters of MATCHES. They cover all jobs; to read one window, override `before` and `edge`."""
    states = set(selection.states or ())
    finished = {state in ("succeeded", "failed", "cancelled") for state in states}
    if "cancelled" in states and selection.ids is not None:
        finished.add(False)  # an expired job that no worker has moved yet
    return vars(selection) | {
        "before": None,
        "edge": 0,
        "ids": None if selection.ids is None else literals.array(selection.ids),
        "states": None if selection.states is None else literals.array(selection.states),
        "finished": finished.pop() if len(finished) == 1 else None,
        # Never both: the planner would take them as independent, expect few rows, and choose the wrong index.
        "unsuccessful": states == {"failed", "cancelled"},
        "ended_as": min(states) if states in ({"failed"}, {"cancelled"}) else None,
    }
