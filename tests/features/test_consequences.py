"""What a change says it will do to other jobs is what it then does."""

import pytest

from queueworker import App, batch, chain
from queueworker.control import Consequences
from queueworker.storage.workers.upkeep import sweep_batches
from tests.features.puppet import Puppet

SHAPES = {
    "alone": lambda job: batch([job(), job()]),
    "chain": lambda job: chain(job(), job(), job()),
    "into a batch": lambda job: chain(job(), batch([chain(job(), job()), batch([job()])], on_success=job()), job()),
    "out of a batch": lambda job: chain(batch([chain(job(), job())], on_success=chain(job(), job())), job()),
    "out of two": lambda job: batch([batch([job()], on_success=job())], on_success=batch([job(), job()])),
    "stopped members": lambda job: batch([job(), job(), chain(job(), job())], allowed_failures=0, on_success=job()),
}


def test_the_forecast_is_what_happens(dsn, database, request):
    app = App(dsn)
    request.addfinalizer(app.close)
    control = app.control

    for number, (shape, build) in enumerate(SHAPES.items()):
        queue = f"queue{number}"
        worker = Puppet(database, {queue: None}, queues=[queue])
        build(app.job(name=queue, queue=queue)(lambda: None).prepare).enqueue()
        [first] = worker.claim(1)

        def cancelled(queue=queue):
            while sweep_batches(database):
                pass
            return control.count(queue=queue, state="cancelled")

        worker.record(failed=[first])
        stopped, forecast = cancelled(), control.consequences("retry", [first.id])
        control.retry(first.id)
        assert (forecast, cancelled()) == (Consequences(retried=stopped), 0), shape

        forecast = control.consequences("cancel", [first.id])
        assert control.consequences("delete", [first.id]) == forecast
        control.cancel(first.id)
        while others := worker.claim():
            worker.record(succeeded=others)
        assert forecast == Consequences(cancelled=cancelled() - 1), shape


@pytest.mark.parametrize(
    ("others", "summary"),
    [
        (Consequences(), ""),
        (Consequences(retried=1), "1 other job of the same pipeline will be retried too."),
        (Consequences(cancelled=10_000), "At least 10,000 other jobs further on in the pipeline will be cancelled."),
    ],
)
def test_a_forecast_in_words(others, summary):
    assert others.summary == summary
