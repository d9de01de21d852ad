"""With `fair_by`, the values of an argument take turns."""

import json

import pytest

from queueworker import App, InvalidSetting
from queueworker.rules.job import Limit, Policy
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet

FAIR = Policy(fair_args={"customer": "nobody"})


def add(database, customers, name="fair", priority=0, run_at="NULL"):
    """One job for each letter."""
    lines = "\x1e".join(json.dumps({"customer": customer}) for customer in customers)
    database.query(f"SELECT queueworker.add_jobs(%s, 'default', %s, {run_at}, %s)", (name, priority, lines))


def run(worker, count):
    """The customers of the next jobs, which run one at a time."""
    served = ""
    while len(served) < count and (jobs := worker.claim(1)):
        worker.record(jobs)
        served += json.loads(jobs[0].args)["customer"]
    return served


@pytest.mark.parametrize("limit", [None, Limit(1), Limit(None, 3000, 3600.0)], ids=["alone", "concurrency", "rate"])
def test_a_newcomer_is_next_and_then_takes_turns_with_a_customer_who_has_a_backlog(database, limit):
    worker = Puppet(database, {"fair": Policy(fair_args=FAIR.fair_args, limit=limit)})
    add(database, "a" * 5000)
    assert run(worker, 20) == "a" * 20

    add(database, "bbb")
    assert run(worker, 3) == "bab"
    add(database, "bc")

    assert run(worker, 8) == "acbabaaa"


def test_a_stream_of_newcomers_does_not_starve_a_backlog(database):
    worker = Puppet(database, {"fair": FAIR})
    add(database, "a" * 50 + "xy")

    served = ""
    for newcomer in "bcdefghijklmnopqrs":
        add(database, newcomer)
        served += run(worker, 1)

    assert served.startswith("axybcdefa")


def test_jobs_take_turns_however_they_have_become_due(database):
    add(database, "a" * 2500 + "b")  # by SQL, before any worker has declared the rule
    worker = Puppet(database, {"fair": FAIR})
    assert run(worker, 3) == "aba"

    add(database, "ccd", run_at="now() + '1 ms'")
    database.query("SELECT pg_sleep(0.002)")
    upkeep.promote(database, ["default"])

    assert run(worker, 6) == "cdacaa"


def test_priority_comes_first_and_each_has_its_own_turns(database):
    worker = Puppet(database, {"fair": FAIR})
    add(database, "aaaa")
    add(database, "xxxxxxy", priority=1)
    assert run(worker, 8) == "xyxxxxxa"

    add(database, "b")

    assert run(worker, 9) == "baaa"


def test_names_with_turns_and_the_jobs_without_hold_each_other_up_for_one_claim(database):
    worker = Puppet(database, {"fair": FAIR, "also_fair": FAIR, "plain": None})
    add(database, "aaaa")
    add(database, "pppp", name="plain")
    add(database, "bb", name="also_fair")

    assert run(worker, 10) == "pbapbapapa"


def test_one_customer_gets_a_whole_claim_and_a_worker_without_the_rule_runs_the_rest(database):
    worker = Puppet(database, {"fair": FAIR})
    add(database, "a" * 150)

    assert len(worker.claim(100)) == 100
    worker.leave()
    assert len(Puppet(database, {"fair": None}).claim(100)) == 50


def test_a_real_worker_that_starts_after_the_producers_is_fair_to_both_kinds(jobs, sql, workers, ledger):
    jobs.app.enqueue_many(jobs.fair.prepare("busy", account=1) for _ in range(10))
    jobs.fair.enqueue("python", account=2)
    sql.enqueue("fair", {"key": "sql", "account": 3})

    workers.drain("featured")

    assert set(ledger.keys("start")[:3]) == {"busy", "python", "sql"}


@pytest.mark.parametrize(
    ("fair_by", "problem"),
    [
        ("tenant", r"fair_by names `tenant`, and the arguments are \(customer\)"),
        (len, "is not the name of an argument"),
    ],
)
def test_a_wrong_fair_by_is_refused_at_import(fair_by, problem):
    with pytest.raises(InvalidSetting, match=problem):
        App().job(fair_by=fair_by)(lambda customer: None)
