"""Figures as a table."""

from collections.abc import Sequence
from statistics import median

from benchmarks.stage import OURS

Samples = dict[str, dict[str, list[float]]]  # by figure and by queue, one value for each round


def table(samples: Samples) -> str:
    """Medians with their range. A ratio is ours over the other's, taken within each round."""
    lines = ["| Figure | Queue | Median (range) | Ours ÷ this |", "| --- | --- | --- | --- |"]
    for figure, by_queue in samples.items():
        for queue, values in by_queue.items():
            pairs = zip(by_queue.get(OURS.name, ()), values, strict=False)
            ratios = [ours / theirs for ours, theirs in pairs if theirs and queue != OURS.name]
            lines.append(f"| {figure} | {queue} | {_spread(values)} | {_spread(ratios) if ratios else ''} |")
    return "\n".join(lines)


def _spread(values: Sequence[float]) -> str:
    return f"{_number(median(values))} ({_number(min(values))} to {_number(max(values))})"


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"
