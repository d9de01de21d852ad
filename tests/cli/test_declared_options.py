"""What the command line makes of a job's options, without its code."""

from contextlib import closing

import pytest

from queueworker.rules.job import Limit, Policy
from queueworker.storage.connections.database import Database
from tests.features.puppet import Puppet


@pytest.fixture
def database(dsn):
    with closing(Database(dsn)) as database:
        yield database


def test_enqueue_obeys_debounce_and_show_gives_the_options_of_the_call(cli, database):
    Puppet(database, {"reindex": Policy(debounce=3600, debounce_max=7200)})

    first = cli.json("enqueue", "reindex")
    second = cli.json("enqueue", "reindex", "--timeout=5m", "--tries=2", "--expires=1h", "--meta=source=cli")

    assert second == first | {"duplicate": True}
    shown = " ".join(cli.run("jobs", "show", str(first["id"])).stdout.split())
    assert "Timeout 5m Tries 2 Expires 1h after it was due" in shown
    assert 'Meta { "source": "cli" }' in shown


def test_doctor_names_the_jobs_of_a_group_that_state_different_limits(cli, database):
    one, four = Limit(concurrency=1, limit_group="crm"), Limit(concurrency=4, limit_group="crm")
    Puppet(database, {"a": one, "b": one, "other": Limit(concurrency=2, limit_group="mail")})
    Puppet(database, {"c": four}, app="billing:app")

    [finding] = [found for found in cli.json("doctor") if found["check"] == "limits"]

    assert finding["level"] == "warning"
    assert "'crm', a has concurrency_limit=1 and c has concurrency_limit=4" in finding["summary"]
