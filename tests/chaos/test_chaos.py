"""A mixed load under random faults. `make chaos` runs it at full size; the seed fixes the choices, not the timing."""

import os
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from queueworker.storage.schema.migrate import VERSION
from queueworker.storage.schema.sources import resolve
from tests.apps import chaos as jobs
from tests.chaos.checker import Checker
from tests.chaos.faults import LEASE
from tests.chaos.fleets import FLEETS
from tests.chaos.history import read_history
from tests.chaos.load import Load, wait_for_the_last_job
from tests.chaos.stage import Stage
from tests.support.waiting import wait_until
from tests.upgrades import releases

SEED = int(os.environ.get("CHAOS_SEED", "1"))
FAULTS = int(os.environ.get("CHAOS_FAULTS", "15"))
JOBS = int(os.environ.get("CHAOS_JOBS", "15000"))
FLEET = FLEETS[os.environ.get("CHAOS_APP", "light")]
SECONDS_BETWEEN_FAULTS = 0.7
FAULTS_BETWEEN_LAGGING_FAILOVERS = max(8, FAULTS // 10)

pytestmark = [pytest.mark.system("pgbouncer")] if any(kind.behind_pgbouncer for kind in FLEET) else []


@pytest.fixture
def stage(private_server, commands, tmp_path, monkeypatch):
    with closing(Stage(private_server, commands, tmp_path, FLEET, SEED)) as stage, closing(jobs.app):
        monkeypatch.setenv("QUEUEWORKER_DSN", stage.producer_link.dsn)
        yield stage


def plan_upgrades(stage, folder):
    """Rollouts that go one seat at a time. Returns each seat and its new release, by the number of the next fault."""
    later = [replace(releases.with_next_schema(folder / "schema"), name="later schema and routines")]
    if FAULTS >= 30:
        later.insert(0, replace(releases.with_changed_routine(folder / "routines"), name="other routines"))
    steps = [(seat, release) for release in later for seat in stage.seats]
    return {FAULTS * (n + 2) // (len(steps) + 3): step for n, step in enumerate(steps)}


@pytest.mark.timeout(300 + 15 * FAULTS)
def test_every_promise_holds_under_random_faults(stage, tmp_path):
    load, upgrades, quick_jobs = Load(SEED), plan_upgrades(stage, tmp_path), JOBS // FAULTS
    stage.wait_for_workers()
    for n in range(FAULTS):
        if n % 50 == 0:
            load.fill_the_rate(seconds=12)
        if n in upgrades:
            seat, seat.release = upgrades[n]
        stage.wait_for_workers(but=len(FLEET) // 2)
        load.add(quick_jobs)
        time.sleep(SECONDS_BETWEEN_FAULTS)
        stage.tend()
        if n == FAULTS // 2:
            stage.promote_synchronous_standby()
        elif n % FAULTS_BETWEEN_LAGGING_FAILOVERS == 3:
            stage.promote_lagging_standby(load, quick_jobs)
        else:
            stage.strike()
    stage.wait_for_workers()
    wait_for_the_last_job(stage, timeout=120 + 2 * FAULTS)

    checker = Checker(history := read_history(stage, load))
    by_release = Counter(stage.releases[run.worker].name for runs in history.ledger.values() for run in runs)
    print(f"{checker.summary()}\nruns by release: {dict(by_release)}")
    assert not (problems := checker.problems()), "\n".join(problems[:30])
    assert checker.repeated_ids()
    assert by_release.keys() == {release.name for release in stage.releases.values()}
    assert stage.sql.value("SELECT max(version) FROM queueworker.migration") == VERSION + 1


def take_out(stage, function, old, new):
    definition = stage.sql.value("SELECT pg_get_functiondef(%s::regproc)", resolve(f"routine.{function}"))
    assert old in definition
    stage.sql.rows(definition.replace(old, new))


def start_a_slow_job(stage):
    stage.wait_for_workers()
    load = Load(SEED)
    [job_id] = load.add_these(jobs.plain.prepare(LEASE))
    wait_until(lambda: f"start {job_id} " in stage.ledger.read_text(), "the job to start")
    return load, job_id, next(seat for seat in stage.seats if seat.name == stage.sql.job(job_id).worker)


def test_the_checker_notices_when_fencing_is_taken_out(stage):
    take_out(stage, "succeed", "claim_id = span.claim", "true")
    load, job_id, seat = start_a_slow_job(stage)

    stage.strike_worker(seat, "freeze", 0)  # until the stage is next tended
    wait_until(lambda: stage.sql.outcomes(job_id), "the rescue")
    wait_for_the_last_job(stage, timeout=60)

    assert (
        f"a result was accepted after its job had been rescued: job {job_id}"
        in Checker(read_history(stage, load)).problems()
    )


def test_the_checker_notices_when_rescue_is_taken_out(stage):
    take_out(stage, "claimed_jobs", "c.id = ANY (p_claims)", "false")
    load, job_id, seat = start_a_slow_job(stage)

    stage.strike_worker(seat, "kill", 0)
    wait_for_the_last_job(stage, timeout=3 * LEASE)

    assert any(
        problem.startswith(f"stuck: Job(id={job_id},") for problem in Checker(read_history(stage, load)).problems()
    )
