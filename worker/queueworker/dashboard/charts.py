"""The SVG paths of the overview's charts. A chart is 100 units high and one unit wide for each step; CSS scales it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

from queueworker.dashboard import formats
from queueworker.storage.workers.activity import Sample

Values = Sequence[float | None]

_ROUND_SECONDS = (60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400)


@dataclass(frozen=True)
class Chart:
    line: str  # SVG paths
    area: str
    bars: str
    ticks: list[str]  # top, middle and bottom
    times: list[str]  # first, middle and last
    readings: dict[int, str]  # of each step, by its start
    peak: str
    empty: bool


class Trends:
    """The charts of a span, and its totals."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._periods = [_period(sample) for sample in samples]
        runs = [sample.succeeded + sample.unsuccessful for sample in samples]
        waits = [sample.mean_wait_seconds for sample in samples]
        run_times = [sample.mean_run_seconds for sample in samples]

        self.runs = sum(runs)
        self.unsuccessful = sum(sample.unsuccessful for sample in samples)
        self.per_minute = 60 * self.runs / sum(sample.seconds for sample in samples)
        self.mean_wait, self.mean_run = _mean(waits, runs), _mean(run_times, runs)
        rates = [60 * count / sample.seconds for count, sample in zip(runs, samples, strict=True)]
        self.throughput = self._chart(rates, formats.rate, " runs/min")
        self.failures = self._chart([sample.unsuccessful for sample in samples], formats.figure, " unsuccessful", 2)
        self.wait = self._chart(waits, formats.duration, steps=_ROUND_SECONDS)
        self.run_time = self._chart(run_times, formats.duration, steps=_ROUND_SECONDS)

    def _chart(
        self,
        values: Values,
        show: Callable[[float], str],
        unit: str = "",
        least: float = 0.002,
        steps: Sequence[int] = (),
    ) -> Chart:
        top = _round_up(max([least, *filter(None, values)]) if any(values) else 2, steps)
        readings = [
            f"{period}: {'no runs' if value is None else show(value) + unit}"
            for period, value in zip(self._periods, values, strict=True)
        ]
        peak = max(range(len(values)), key=lambda step: values[step] or 0)
        heights = [None if value is None else round(100 - 100 * value / top, 1) for value in values]
        line = area = ""
        # A step in which no run ended has no mean, and leaves a gap.
        for is_gap, stretch in groupby(enumerate(heights), lambda point: point[1] is None):
            if not is_gap:
                points = list(stretch)
                (left, first), (right, last) = points[0], points[-1]
                path = f"M{left},{first} {' '.join(f'{x + 0.5},{y}' for x, y in points)} {right + 1},{last}"
                line += path
                area += f"{path}V100H{left}Z"
        return Chart(
            line=line,
            area=area,
            bars="".join(f"M{x + 0.15},100V{y}h.7V100Z" for x, y in enumerate(heights) if values[x]),
            ticks=[show(top), show(top / 2), "0"],
            times=_axis(self._samples),
            readings={int(sample.at.timestamp()): text for sample, text in zip(self._samples, readings, strict=True)},
            peak=f"Peak, {readings[peak]}" if values[peak] else "",
            empty=not any(values),
        )


def _period(sample: Sample) -> str:
    """Such as "4 Jan 17:12-17:36 UTC"."""
    end = sample.at + timedelta(seconds=sample.seconds)
    clock = "%H:%M:%S" if sample.at.second or end.second else "%H:%M"
    return f"{formats.utc(sample.at, f'%d %b {clock}').lstrip('0')}\N{EN DASH}{formats.utc(end, clock)} UTC"


def _axis(samples: Sequence[Sample]) -> list[str]:
    """The three labels of the time axis. They include the date if the chart spans midnight."""
    moments = samples[0].at, samples[len(samples) // 2].at, samples[-1].at + timedelta(seconds=samples[-1].seconds)
    one_day = len({formats.utc(moment, "%d") for moment in moments}) == 1
    first, middle, last = (
        formats.utc(moment, "%H:%M") if one_day else formats.utc(moment, "%d %b %H:%M").lstrip("0")
        for moment in moments
    )
    return [first, middle, f"{last} UTC"]


def _round_up(value: float, steps: Sequence[int]) -> float:
    """The top of an axis: 37 becomes 40, so that the middle tick, 20, is round too. `steps` are for durations."""
    if steps and steps[0] / 2 < value <= steps[-1]:
        return next(step for step in steps if step >= value)
    magnitude = 10.0 ** math.floor(math.log10(value))
    factors = (1, 2, 3, 4, 6, 8, 10) if value > 10 else (1, 2, 4, 6, 8, 10)
    return next(factor * magnitude for factor in factors if factor * magnitude >= value)


def _mean(means: Values, weights: Sequence[int]) -> float | None:
    total = sum(weights)
    return sum((mean or 0) * weight for mean, weight in zip(means, weights, strict=True)) / total if total else None
