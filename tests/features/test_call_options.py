"""`timeout`, `tries` and `meta` for one call."""

import psycopg
import pytest

from queueworker import App, InvalidSetting, batch, chain
from queueworker.rules.job import ClaimedJob, Outcome, Run
from queueworker.rules.transitions import decide


def send(order_id: int) -> None: ...


@pytest.mark.parametrize("flags", [{}, {"threads": 4, "async_concurrency": 4}], ids=["in turn", "shared"])
def test_a_worker_heeds_the_options_of_each_call_however_it_was_enqueued(load_app, workers, sql, flags):
    jobs = load_app("optioned")
    control, brief = jobs.app.control, jobs.sleeps.options(timeout=0.2, meta={"source": "call"})
    by_sql = "SELECT queueworker.enqueue('flaky', tries => 2, timeout => '1m', meta => '{\"a\": \"b\"}')"
    tries = {
        jobs.flaky.enqueue().id: 4,
        jobs.flaky.enqueue(bug=True).id: 1,
        jobs.flaky.options(tries=6).enqueue().id: 6,
        control.enqueue("flaky", {}, tries=3): 3,
        sql.value(by_sql): 2,
    }
    first, step = chain(
        jobs.sleeps.options(meta={"source": "call"}).options(tries=2).prepare(0), brief.prepare(60)
    ).enqueue()
    members = batch([jobs.awaits.options(timeout=0.2).prepare(60)]).enqueue()
    patient = jobs.hurried.options(timeout="1m").enqueue(0.3)

    workers.start("optioned", concurrency=2, **flags)
    sql.wait_for_all_to_end()
    control.retry(*tries)
    sql.wait_for_all_to_end()

    assert {job_id: len(sql.outcomes(job_id)) / 2 for job_id in tries} == tries
    assert sql.job(patient.id).state == "succeeded"
    for job in control.get(step.id), *control.list(batch_id=members.id):
        assert (job.failure_reason, job.error_summary) == ("timeout", "Timed out after 0.2 s.")
    [hook] = control.list(name="sleeps:on_failure")  # it takes longer than the call's timeout
    assert control.wait(first.id) == control.wait(hook.id) == {"source": "call", "region": "eu"}


@pytest.mark.parametrize(
    ("options", "outcome", "reason"),
    [
        ({}, Outcome.EXCEPTION, None),
        ({"max_exceptions": 1}, Outcome.EXCEPTION, "exception"),
        ({"tries": 1}, Outcome.RELEASED, None),
    ],
)
def test_the_tries_of_a_call_mean_what_they_would_on_the_job(options, outcome, reason):
    policy = App().job(**options)(send).settings.policy
    job = ClaimedJob(1, 1, "send", "default", meta={"queueworker.tries": "2"})

    assert decide(job, Run(outcome), policy).failure_reason == reason


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"timeout": 0}, "timeout: 0 leaves no time"),
        ({"expires": "soon"}, "expires: 'soon' is not a duration"),
        ({"tries": True}, "tries: True is not a whole number"),
        ({"meta": {"user": 7}}, "not a dict of strings"),
        ({"meta": {"queueworker.batch": "1"}}, "is reserved"),
        ({"meta": {"a": "x" * 65_536}}, "the limit is 64 KiB"),
    ],
)
def test_a_wrong_option_is_refused(options, answer):
    with pytest.raises(InvalidSetting, match=f"cannot enqueue .*send: .*{answer}"):
        App().job(send).options(**options)


def test_neither_the_app_nor_sql_can_write_our_keys_or_what_a_worker_could_not_read(sql):
    app = App()
    app.meta(lambda: {"queueworker.tries": "many"})
    with pytest.raises(InvalidSetting, match="is reserved"):
        app.job(send).prepare(1)

    metas = ['{"queueworker.tries": "many"}', '{"a": 1}', '{"a": ["b"]}', '{"a": null}', "[]", '"a"']
    for wrong in "timeout => '0'", "expires => '-1s'", "tries => 0", *(f"meta => '{meta}'" for meta in metas):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=wrong.split()[0]):
            sql.value(f"SELECT queueworker.enqueue('send', {wrong})")
