"""Which job a worker takes next."""


def test_higher_priority_runs_first_and_equals_in_order(basic, workers, ledger):
    for key, priority in [("low", -1), ("normal 1", 0), ("high", 10), ("normal 2", 0), ("raised", 1)]:
        basic.note.options(priority=priority).enqueue(key)

    workers.drain("basic")

    assert ledger.keys("start") == ["high", "raised", "normal 1", "normal 2", "low"]


def test_a_delayed_job_runs_when_it_is_due_and_not_before(basic, sql, workers):
    workers.start("basic").wait_until_ready()
    far = basic.note.options(delay=3600, priority=10).enqueue("far").id
    near = basic.note.options(delay=1).enqueue("near").id

    job = sql.wait_for_end(near)

    assert job.state == "succeeded"
    assert (job.started_at - job.created_at).total_seconds() > 0.9
    assert sql.job(far).state == "scheduled"


def test_by_default_a_worker_takes_the_queues_of_its_app(basic, sql, workers, ledger):
    basic.note.enqueue("default")
    basic.mail.enqueue("mail")
    elsewhere = basic.note.options(queue="elsewhere").enqueue("elsewhere").id

    workers.drain("basic")

    assert sorted(ledger.keys("start")) == ["default", "mail"]
    assert sql.job(elsewhere).state == "ready"


def test_a_worker_takes_only_the_queues_it_is_given(basic, workers, ledger):
    basic.note.enqueue("default")
    basic.mail.enqueue("mail")
    basic.note.options(queue="elsewhere").enqueue("elsewhere")

    workers.drain("basic", queues="mail,elsewhere")

    assert sorted(ledger.keys("start")) == ["elsewhere", "mail"]


def test_a_flooded_queue_does_not_starve_another(basic, workers, ledger):
    basic.app.enqueue_many(basic.note.prepare(key) for key in range(5000))
    basic.mail.enqueue("mail")

    workers.drain("basic", queues="default,mail")

    assert ledger.keys("start").index("mail") < 2500


def test_strict_order_empties_the_first_queue_first(basic, workers, ledger):
    basic.app.enqueue_many(basic.note.prepare("default") for _ in range(50))
    basic.app.enqueue_many(basic.mail.prepare("mail") for _ in range(50))

    workers.drain("basic", queues="mail,default", strict_order=True)

    assert ledger.keys("start") == ["mail"] * 50 + ["default"] * 50


def test_among_slow_jobs_a_claim_locks_only_the_job_that_it_takes(load_app, sql, workers, ledger):
    jobs = load_app("faults")
    *_, third = (jobs.charge.enqueue(key).id for key in "abc")
    workers.start("faults", concurrency=1)

    ledger.open_gate("a")
    ledger.wait_for("start", "b")

    assert sql.value("SELECT xmax::text FROM queueworker.job WHERE id = %s", third) == "0"
