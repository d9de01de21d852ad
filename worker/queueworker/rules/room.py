"""How much of its memory limit a worker may use, and how many processes fit into that."""

from queueworker.rules.blame import GUARD_AT

_LAG_PAGES = 64  # the kernel adds a CPU's changes to memory.stat in batches of this many


def statistics_lag(limit: int, cpus: int, page: int) -> int:
    """By how much memory.stat may be too low: 24 MiB on 96 CPUs, where the guard leaves only 13 MiB of 256Mi free."""
    return min(_LAG_PAGES * page * cpus, int(0.15 * limit))


def processes_that_fit(limit: int, used: int, cost: int, starting: int) -> int:
    """How many more may start now, beside those that are starting and whose memory is still to come.

    Only half of the room is given out at a time, since a process may take more than those before it.
    """
    fitting = int(limit * GUARD_AT - used) // max(cost, 1)
    return max(0, (fitting + 1) // 2 - starting)


def can_never_fit(limit: int, used: int, cost: int, wanted: int) -> bool:
    """Whether that many more processes are too many, even if each is a quarter smaller than those so far."""
    return used + cost * max(1, 0.75 * wanted) >= limit * GUARD_AT
