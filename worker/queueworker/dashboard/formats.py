"""Numbers, times and JSON as people read them."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from queueworker.control.fleet import QueueInfo
from queueworker.control.formats import format_age, indented, relative
from queueworker.units import counted

# More would make the browser slow, and nobody reads it there. The whole can be downloaded.
SHOWN_CHARS = 20_000

_WORDS = {"oom_killed": "out of memory", "oom_suspect": "worker out of memory", "invalid_args": "invalid arguments"}


def figure(number: float) -> str:
    """Such as 12,345, 250k or 1.2M. Rounding starts at 100,000, where counts become estimates."""
    if number >= 999_500:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.0f}k" if number >= 100_000 else f"{number:,.0f}"


def tallied(queues: Sequence[QueueInfo], state: str) -> str:
    """How many jobs these queues have in that state, with a ~ before an estimate."""
    count = sum(queue.by_state[state] for queue in queues)
    return f"~{figure(count)}" if any(state in queue.estimated for queue in queues) else f"{count:,}"


def rate(number: float) -> str:
    return f"{number:.2g}" if number < 10 else figure(number)


def duration(seconds: float | None) -> str:
    return "—" if seconds is None else format_age(seconds)


def utc(moment: datetime, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return moment.astimezone(UTC).strftime(pattern)


def size(number: int) -> str:
    if number >= 2**30:
        return f"{number / 2**30:.3g} GiB"
    return f"{number / 2**20:.0f} MiB" if number >= 2**20 else f"{number / 2**10:.0f} KiB"


def words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def is_cut(json: str) -> bool:
    return len(json) > SHOWN_CHARS


def excerpt(json: str) -> str:
    if is_cut(json):
        return json[:SHOWN_CHARS] + "…"
    pretty = indented(json)
    return pretty if len(pretty) < 5 * SHOWN_CHARS else json  # deep nesting is mostly indentation


FILTERS: list[Callable[..., object]] = [
    figure,
    tallied,
    rate,
    counted,
    duration,
    relative,
    utc,
    size,
    words,
    is_cut,
    excerpt,
]
