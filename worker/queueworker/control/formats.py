"""Times, batches and JSON as the command line and the dashboard show them."""

import re
from datetime import UTC, datetime
from itertools import accumulate

import msgspec

from queueworker.storage.people.browse import BatchInfo

_DEEPEST_INDENTED = 50


def format_age(seconds: float) -> str:
    """Rounded to at most two units, such as "3h5m", which a duration flag accepts."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms" if seconds > 0 else "0s"
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s")]
    while not parts[0][0]:
        del parts[0]
    return "".join(f"{number}{unit}" for number, unit in parts[:2] if number)


def relative(moment: datetime) -> str:
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    return f"in {format_age(seconds)}" if seconds > 0 else f"{format_age(-seconds)} ago"


def batch_counts(batch: BatchInfo) -> dict[str, int]:
    """Such as {"succeeded": 7, "unfinished": 3}. Counts of zero are left out."""
    ended = {"succeeded": batch.succeeded, "failed": batch.failed, "cancelled": batch.cancelled}
    counts = ended | {"unfinished": batch.total - sum(ended.values())}
    return {label: count for label, count in counts.items() if count}


def why_cancelled(batch: BatchInfo) -> str:
    """A sentence on why the batch was cancelled. Empty if it was not."""
    if not batch.cancelled_at:
        never_started = batch.awaited in ("failed", "cancelled")
        return "Cancelled, because what it waited for did not succeed." if never_started else ""
    if batch.cancelled_by != "allowed_failures":  # members that were running may have failed since
        return "Cancelled on request."
    if batch.allowed_failures is not None and batch.failed > batch.allowed_failures:
        return f"Cancelled, because {batch.failed:,} failed and it allows {batch.allowed_failures:,}."
    return "Cancelled, because a batch around it had too many failures."


def indented(json: str, indent: int = 2) -> str:
    """JSON nested over 50 deep is returned as it is. Indenting 3,000 levels would add 18 MB of spaces."""
    brackets = re.sub(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', "", json)
    if max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0) > _DEEPEST_INDENTED:
        return json
    try:
        return msgspec.json.format(json, indent=indent)
    except (msgspec.DecodeError, RecursionError):  # PostgreSQL accepts more than msgspec does
        return json
