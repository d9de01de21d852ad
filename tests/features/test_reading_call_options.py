"""What a call was given can be read back, and a schedule keeps only that."""

from queueworker import App


def options_of(job):
    return job.timeout, job.tries, job.expires, job.meta


def test_the_options_of_a_call_are_shown_before_and_after_its_run(job_queue):
    app = App()
    job = app.job(name="job", tries=1, backoff="1s")(lambda: None)
    given = job.options(timeout="5m", tries=2, expires=0.5 * 3600, meta={"source": "api"}).enqueue()
    plain = job.enqueue()

    waiting = options_of(job_queue.assert_enqueued(job))
    job_queue.drain(app)

    assert waiting == options_of(job_queue.control.get(given.id)) == (300, 2, 1800, {"source": "api"})
    assert options_of(job_queue.control.get(plain.id)) == (None, None, None, {})


def test_ticks_do_not_carry_the_meta_of_whoever_set_the_schedule(job_queue):
    app = App()
    app.meta(lambda: {"request": "1", "plan": "unknown"})
    job = app.job(name="job")(lambda: None)
    app.schedules.set("daily", job.options(tries=2, meta={"plan": "gold"}).prepare(), every="1d")

    [run] = job_queue.drain(app, fast_forward="25h")

    assert options_of(job_queue.control.get(run.job_id)) == (None, 2, None, {"plan": "gold"})


def test_a_first_drain_declares_rules_and_schedules_in_code(job_queue):
    app, control = App(), job_queue.control
    app.job(name="job", debounce="1h", cron="@yearly")(lambda: None)

    job_queue.drain(app, schedules_in_code=True)

    assert control.fleet.run_schedule("job") == control.enqueue("job", {})
