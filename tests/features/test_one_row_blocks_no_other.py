"""An odd row, or an open transaction that touches one job, concerns that job alone."""

import psycopg
import pytest

from queueworker.rules.job import Limit
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet

# The library refuses these, but an earlier release has stored them.
NOT_JSONB = ['"\\u0000"', '"\\ud800"', "1e999999", "[" * 100_000 + "]" * 100_000]


@pytest.mark.parametrize("value", NOT_JSONB, ids=["NUL", "surrogate", "huge number", "deep"])
def test_arguments_that_jsonb_cannot_hold_stop_no_promotion_and_no_view(database, sql, value):
    worker = Puppet(database, {"limited": Limit(1, key_args={"account": 0})})
    for args in f'{{"account":1,"note":{value}}}', '{"account":2}':
        database.query("SELECT queueworker.add_jobs('limited', 'default', 0, now() + '1 ms', %s)", [args])
    database.query("SELECT pg_sleep(0.002)")

    upkeep.promote(database, ["default"])

    assert len(worker.claim()) == 2
    assert [job.state for job in sql.jobs()] == ["running", "running"]


def test_a_nul_beside_the_key_does_not_let_a_job_past_its_limit(database):
    worker = Puppet(database, {"limited": Limit(1, key_args={"account": 0})})
    for args in '{"account":1,"note":"\\u0000"}', '{"account":1}':
        database.query("SELECT queueworker.add_jobs('limited', 'default', 0, NULL, %s)", [args])

    assert len(worker.claim()) == 1


@pytest.mark.parametrize("run_at", ["20000-01-01", "1000-01-01 BC"])
def test_a_time_that_python_cannot_hold_breaks_no_list(control, sql, run_at):
    job_id = sql.value("SELECT queueworker.enqueue('odd', run_at => %s)", run_at)

    assert [job.id for job in control.list()] == [job_id]
    assert control.fleet.queue_names() == ["default"]


def test_a_retry_passes_over_a_job_with_an_uncommitted_twin(jobs, control, dsn):
    ids = [jobs.only.enqueue(key).id for key in "ab"]
    control.cancel(*ids)

    with psycopg.connect(dsn) as by_hand:
        jobs.only.options(connection=by_hand).enqueue("a")
        changes = control.retry(*ids)

    assert (changes.changed, list(changes.skipped)) == ([ids[1]], [ids[0]])


def test_the_view_changes_only_what_jsonb_cannot_hold(sql):
    stored = r'{"nul":"\u0000","lone":"\udc00 \ud800","pair":"\ud83d\ude00","path":"C:\\u0000"}'
    sql.value("SELECT queueworker.add_jobs('odd', 'default', 0, NULL, %s)", stored)

    assert sql.jobs()[0].args == {"nul": "\ufffd", "lone": "\ufffd \ufffd", "pair": "\U0001f600", "path": r"C:\u0000"}
