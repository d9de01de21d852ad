"""The worker's Prometheus metrics. Only the supervisor has any, so recycled processes leave nothing behind."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from queueworker.rules.job import Outcome

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3600)
_RECYCLE_REASONS = ("max_jobs", "max_time", "memory", "requested", "alone")


class BulkHistogram(Collector):
    """A histogram by queue that takes many values at once. Observing them singly would cost as much as a job."""

    def __init__(self, name: str, documentation: str, queues: Iterable[str], per_second: float) -> None:
        self._name = name
        self._documentation = documentation
        self._per_second = per_second
        self._bounds = [*(bound * per_second for bound in _BUCKETS), float("inf")]
        self._series = {queue: ([0] * len(self._bounds), 0.0) for queue in queues}

    def observe(self, queue: str, values: Iterable[float]) -> None:
        ordered = sorted(values)
        counts, total = self._series[queue]
        # Replaced whole, since a scrape reads from another thread.
        counts = [count + bisect_right(ordered, bound) for count, bound in zip(counts, self._bounds, strict=True)]
        self._series[queue] = counts, total + sum(ordered) / self._per_second

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=["queue"])
        bounds = [*(str(float(bound)) for bound in _BUCKETS), "+Inf"]
        for queue, (counts, total) in self._series.items():
            family.add_metric([queue], list(zip(bounds, counts, strict=True)), total)
        yield family


class PoolRegistry(CollectorRegistry):
    """Puts the pool's name on every series, so that alerts need no relabelling to match them with the operator's."""

    def __init__(self, pool: str | None) -> None:
        super().__init__()
        self._labels = {"pool": pool} if pool else {}

    def collect(self) -> Iterator[Metric]:
        for family in super().collect():
            family.samples = [sample._replace(labels=sample.labels | self._labels) for sample in family.samples]
            yield family


class Metrics:
    def __init__(self, queues: Sequence[str], pool: str | None = None) -> None:
        self.registry = PoolRegistry(pool)
        ProcessCollector(registry=self.registry)
        self._runs = self._counter("runs", "Runs that ended in this worker.", "queue", "name", "outcome")
        self._failures = self._counter("failures", "Jobs that this worker failed for good.", "queue", "name", "reason")
        # runs_total counts these too. But its series appear with the value 1, and increase() misses that first run.
        self._oom_runs = self._counter("oom_runs", "Runs that this worker ended as oom_killed.")
        # A time, because even a counter that starts at 0 may have reached 1 before the first scrape.
        self._last_oom = self._gauge("last_oom_timestamp_seconds", "When memory last ran out, or 0.")
        self.recycles = self._counter("recycles", "Job processes that were replaced.", "reason")
        self.refused = self._counter("refused_results", "Results that came after their jobs had been rescued.")
        self.rescued = self._counter("rescued_jobs", "Jobs that this worker took back from lost workers.")
        self.rejected = self._gauge("rejected_results", "Results that the database keeps rejecting.")
        self.running = self._gauge("running_jobs", "Jobs that are running now.")
        self.connections = self._gauge("database_connections", "Open connections of the supervisor.")
        self.memory = self._gauge("memory_used_bytes", "The worker's memory without the page cache, when last busy.")
        self.unknown = self._gauge(
            "unknown_jobs", "Jobs among a queue's next 1,000 whose name this worker does not know.", "queue"
        )
        self._run_time = BulkHistogram("queueworker_run_seconds", "How long runs took.", queues, 1e9)
        self.wait = BulkHistogram("queueworker_wait_seconds", "From a job being due to being claimed.", queues, 1e6)
        self.registry.register(self._run_time)
        self.registry.register(self.wait)
        for reason in _RECYCLE_REASONS:
            self.recycles.labels(reason)

    def count_runs(self, queue: str, name: str, outcome: Outcome, nanoseconds: Sequence[int]) -> None:
        self._runs.labels(queue, name, outcome).inc(len(nanoseconds))
        self._run_time.observe(queue, nanoseconds)
        if outcome is Outcome.OOM_KILLED:
            self._oom_runs.inc(len(nanoseconds))
        if outcome in (Outcome.OOM_KILLED, Outcome.OOM_SUSPECT):
            self._last_oom.set_to_current_time()

    def count_failure(self, queue: str, name: str, reason: str) -> None:
        self._failures.labels(queue, name, reason).inc()

    def _counter(self, name: str, documentation: str, *labels: str) -> Counter:
        return Counter(name, documentation, labels, namespace="queueworker", registry=self.registry)

    def _gauge(self, name: str, documentation: str, *labels: str) -> Gauge:
        return Gauge(name, documentation, labels, namespace="queueworker", registry=self.registry)
