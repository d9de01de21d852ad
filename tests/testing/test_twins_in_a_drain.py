from queueworker import App
from queueworker.testing import JobQueue


def test_a_debounced_job_runs_once_its_time_has_been_let_pass(job_queue: JobQueue) -> None:
    app, seen = App(), []

    @app.job(debounce="5m", unique=lambda: "one")
    def reindex(version: int) -> None:
        seen.append(version)

    reindex.enqueue(1)
    job_queue.drain(app, fast_forward="4m")
    reindex.enqueue(2)
    job_queue.drain(app, fast_forward="4m")
    job_queue.assert_enqueued(reindex, 2)
    job_queue.drain(app, fast_forward=True)

    assert seen == [2]


def test_a_unique_job_goes_on_for_as_long_as_it_enqueues_itself(job_queue: JobQueue) -> None:
    app, seen = App(), []

    @app.job(unique=lambda: "one")
    def export(page: int) -> None:
        if page < 3:
            export.enqueue(page + 1)
        seen.append(page)

    export.enqueue(1)
    job_queue.drain(app)

    assert seen == [1, 2, 3]
