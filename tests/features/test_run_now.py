"""Making a scheduled job due."""

from queueworker import App, batch, chain
from queueworker.rules.job import Limit
from tests.features.puppet import Puppet


def test_jobs_that_wait_for_a_time_or_for_others_become_due_within_their_limits(dsn, database, sql, request):
    app = App(dsn)
    request.addfinalizer(app.close)
    plain, limited = app.job(name="plain")(lambda: None), app.job(name="limited")(lambda: None)
    worker = Puppet(database, {"plain": None, "limited": Limit(concurrency=1)})
    first, second, third = (job.id for job in chain(plain.prepare(), plain.prepare(), plain.prepare()).enqueue())
    batch_id = batch([plain.options(queue="other").prepare()], on_finish=plain.prepare()).enqueue().id
    member, completion = batch_id + 1, batch_id + 2
    later = [limited.options(delay="1h").enqueue().id for _ in range(2)]
    [running] = worker.claim()

    changes = app.control.run_now(first, second, member, completion, 999)

    assert changes.changed == [second, completion]
    assert changes.skipped == {
        first: "its state is running",
        member: "it is due already, and waits for a worker",
        999: "there is no such job",
    }
    worker.record(failed=[running])  # which no longer concerns the steps after it
    assert [job.id for job in worker.claim()] == [second, completion]
    assert sql.job(third).held_for == "predecessor"

    assert app.control.run_now(name="limited").changed == later
    assert [job.id for job in worker.claim()] == later[:1]
    assert worker.claim() == []
