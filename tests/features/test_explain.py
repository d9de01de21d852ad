"""Why a job waits."""

import psycopg
import pytest

from queueworker import App, batch, chain
from queueworker.errors import NotFound
from queueworker.rules.job import Limit, Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.people.waits import waits
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet


@pytest.fixture
def app(dsn):
    app = App(dsn)
    yield app
    app.close()


def said(app, job):
    found = app.control.explain(getattr(job, "id", job))
    return f"{found.reason}: {found.summary}"


def test_a_due_job_says_what_its_queue_lacks(app, database, sql):
    job = app.job(name="plain")(lambda: None).enqueue()
    assert said(app, job) == "no_worker: No worker takes jobs from the queue default."
    stranger = Puppet(database, {"other": None})
    assert said(app, job).startswith("unknown_name: No worker of the queue default knows the name plain.")
    worker = Puppet(database, {"plain": None}, pool="shop", revision="new")
    assert said(app, job).startswith("busy: ")

    sql.rows(
        "INSERT INTO queueworker.streak (pool, revision, name, runs, halted) VALUES ('shop', 'new', 'plain', -4, true)"
    )
    assert said(app, job).startswith("no_worker: The workers of the queue default hold back plain")
    sql.rows("DELETE FROM queueworker.streak")
    sql.rows("UPDATE queueworker.worker SET stopping = true WHERE id <> %s", stranger.registration.id)
    assert said(app, job).startswith("no_worker: Every worker of the queue default that could run it is stopping")
    app.control.pause("default")
    assert said(app, job) == "paused: The queue default is paused."

    app.control.resume("default")
    sql.rows("UPDATE queueworker.worker SET stopping = false")
    [running] = worker.claim()
    assert said(app, job) == "None: It is running on puppet."
    app.control.cancel(job.id)
    assert app.control.get(job.id).cancelling
    assert said(app, job).endswith("It has been cancelled, and its worker is to stop it.")
    worker.record(succeeded=[running])
    assert said(app, job) == "None: It has succeeded."
    with pytest.raises(NotFound):
        app.control.explain(999)


def test_a_limit_is_named_with_its_key_and_when_it_has_room(app, database, sql):
    limits = {
        "sync": Limit(concurrency=1, key_args={"customer": "acme"}, limit_group="crm"),
        "mail": Limit(rate_count=2, rate_window=3600),
    }
    worker = Puppet(database, limits, queues=("default", "other"))
    first, parked = sql.enqueue("sync", {}), sql.enqueue("sync", {"customer": "acme"})
    on_offer, free = sql.enqueue("sync", {}, queue="other"), sql.enqueue("sync", {"customer": "Zoë"}, queue="other")
    mails = [sql.enqueue("mail", {}) for _ in range(7)]
    assert said(app, parked).endswith("There is room, but earlier jobs get it first. It is behind 1 job.")
    worker.claim(queues=["default"])

    assert sql.job(on_offer).held_for is None
    for job in (parked, on_offer):
        assert said(app, job) == (
            'limit: It waits for its concurrency limit of 1 for customer="acme", which the group crm shares. '
            f"There is room when job {first} has ended."
        )
    last = app.control.explain(mails[-1])
    assert last.summary.startswith("It waits for its rate limit of 2 per 1h. The rate has room again in ")
    assert "It is behind 4 jobs, which need " in last.summary
    assert last.until > sql.value("SELECT now() + interval '30m'")
    assert {job: why.brief for job, why in app.control.explain_all([first, parked, free, mails[-1]]).items()} == {
        parked: 'concurrency limit of 1 for customer="acme"',
        free: "for its turn",
        mails[-1]: "rate limit of 2 per 1h",
    }


def test_a_time_has_a_cause_and_a_release_is_no_fault(app, database, sql):
    plain = app.job(name="plain")(lambda: None)
    debounced = app.job(name="debounced", debounce="2h")(lambda: None)
    policy = Policy(max_exceptions=None, backoff=(7200,))
    worker = Puppet(database, {"plain": policy, "debounced": Policy(debounce=7200, debounce_max=72000)})
    failing, released = plain.enqueue().id, plain.enqueue().id
    runs = Run(Outcome.EXCEPTION, "KeyError"), Run(Outcome.RELEASED, "Released", delay=7200)
    ended = [decide(job, run, policy) for job, run in zip(worker.claim(), runs, strict=True)]
    record(database, Results(transitions=ended), "puppet", 3600)

    assert said(app, failing).startswith("time: Its last run ended as exception, so it backs off and is retried in ")
    assert said(app, released).startswith("time: Its last run released it")
    assert [app.control.get(job).error_is_fault for job in (failing, released)] == [True, False]
    twin = debounced.enqueue().id
    assert said(app, twin).startswith("time: It is debounced")
    later = plain.options(delay="1h", expires="1h", queue="other").enqueue()
    assert "No worker takes jobs from the queue other. It expires in " in said(app, later)
    assert said(app, sql.value("SELECT queueworker.enqueue('plain', '{}', run_at => '20000-01-01')")).startswith("time")

    app.control.run_now(twin)
    worker.claim()
    successor = app.control.explain(debounced.enqueue().id)
    assert (successor.reason, successor.job_ids) == ("predecessor", (twin,))


def test_a_dependent_job_points_to_what_it_waits_for(app, database):
    job = app.job(name="plain")(lambda: None).prepare
    worker = Puppet(database, {"plain": None})
    chain(job(), job(), batch([job(), job()], name="pages", on_success=job()), job()).enqueue()
    first, second, member, _, completion, last = sorted(each.id for each in app.control.list())

    assert said(app, second) == f"predecessor: It waits for job {first} (plain) to succeed, which is ready."
    assert app.control.explain(member).job_ids == (second,)
    for _ in range(3):
        worker.record(succeeded=worker.claim(1))
    for waiting in (completion, last):
        assert said(app, waiting) == "batch: It waits for batch 1 (pages) to succeed. Of its 2 members, 1 has ended."


def test_a_job_that_an_open_transaction_holds_says_so_until_that_ends(app, database, dsn):
    sync = app.job(name="sync", unique=True)(lambda: None)
    worker, job = Puppet(database, {"sync": None}), sync.enqueue()
    assert said(app, job).startswith("busy: ")

    with psycopg.connect(dsn) as connection:
        sync.options(connection=connection).enqueue()
        assert worker.claim() == []
        assert said(app, job).startswith("transaction: An open transaction has enqueued a duplicate of it.")
        with one_snapshot(database):  # read-only, as on a standby, so it cannot try the lock
            assert not waits(database, [job.id])[0].in_transaction

    assert said(app, job).startswith("busy: ")
    assert [claimed.id for claimed in worker.claim()] == [job.id]
