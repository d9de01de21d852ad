"""Upgrading from version 1 with few rights, odd settings, other tools, and things in the way."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from queueworker.storage.schema.migrate import VERSION
from tests.support.pgbouncer import start_pgbouncer
from tests.support.sql import Sql
from tests.support.waiting import wait_until
from tests.upgrades.catalog import shape
from tests.upgrades.releases import THIS

GRANTS_OF_VERSION_1 = """
GRANT USAGE ON SCHEMA queueworker TO {role};
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA queueworker TO {role};
GRANT USAGE ON ALL SEQUENCES IN SCHEMA queueworker TO {role};
"""


@pytest.fixture
def assert_upgraded(sql):
    def check(stage):
        assert stage.version() == VERSION
        assert shape(sql).items() <= shape(stage.sql).items()
        assert len(shape(stage.sql)) == len(shape(sql)) + 3  # the functions for old producers
        assert stage.sql.rows("SELECT FROM queueworker.jobs WHERE name = 'ballast' AND state <> 'scheduled'") == []

    return check


def own_version_1(stage, old_schema, *settings):
    """As a role that owns the schema and may create no other. Returns its DSN."""
    role, dsn = stage.add_role()
    stage.sql.rows(f"CREATE SCHEMA queueworker AUTHORIZATION {role}")
    with closing(Sql(dsn)) as owner:
        owner.rows(old_schema)
    for setting in settings:
        stage.sql.rows(f"ALTER ROLE {role} SET {setting}")
    return dsn


def work_as(stage, dsn, old):
    traffic = stage.traffic(old, dsn=dsn)
    stage.worker(THIS, dsn=dsn, no_migrate=True)
    assert traffic.stop() == 0
    stage.assert_each_job_runs_once()


@pytest.mark.parametrize("execute", ["public", "revoked"])
def test_the_grants_of_version_1_are_still_enough(bare, old, old_schema, execute):
    role, dsn = bare.add_role()
    if execute == "revoked":
        bare.sql.rows("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC")
    bare.sql.rows(old_schema)
    bare.sql.rows(GRANTS_OF_VERSION_1.format(role=role))
    if execute == "revoked":
        bare.sql.rows(f"GRANT EXECUTE ON ALL ROUTINES IN SCHEMA queueworker TO {role}")

    bare.migrate()

    work_as(bare, dsn, old)


def test_a_role_that_owns_the_schema_and_may_create_no_other_upgrades_it(bare, old, old_schema):
    dsn = own_version_1(bare, old_schema)

    bare.migrate(dsn=dsn)

    work_as(bare, dsn, old)


def test_what_an_administrator_adds_belongs_to_the_owner(bare, old_schema):
    own_version_1(bare, old_schema)

    bare.migrate()

    assert bare.sql.rows("""
        SELECT relowner::regrole::text FROM pg_class WHERE relnamespace = 'queueworker'::regnamespace
        UNION SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'queueworker'::regnamespace
    """) == [(bare.sql.value("SELECT current_database()"),)]


def test_the_script_upgrades_through_psql_twice(bare, old_schema, server, assert_upgraded):
    dsn = own_version_1(bare, old_schema, "default_transaction_isolation = serializable", "statement_timeout = 50")
    bare.add_ballast()
    script = THIS.migrate("", "--sql")

    for _ in range(2):
        psql = subprocess.run([server.bin_dir / "psql", "-Xq", dsn], input=script, text=True, capture_output=True)
        assert (psql.returncode, psql.stderr) == (0, "")
        assert_upgraded(bare)


def test_several_migrators_at_once_on_a_serializable_role_with_a_timeout(bare, old_schema, assert_upgraded):
    dsn = own_version_1(bare, old_schema, "default_transaction_isolation = serializable", "statement_timeout = 50")
    bare.add_ballast()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: bare.migrate(dsn=dsn), range(4)))

    assert_upgraded(bare)


@pytest.mark.system("pgbouncer")
def test_several_migrators_behind_pgbouncer(bare, old_schema, commands, tmp_path, assert_upgraded):
    dsn = own_version_1(bare, old_schema, "default_transaction_isolation = serializable", "statement_timeout = '30s'")
    bare.add_ballast()
    pooled = start_pgbouncer(commands, tmp_path, dsn, pool_size=2)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: bare.migrate(dsn=pooled), range(3)))

    assert_upgraded(bare)


@pytest.mark.parametrize("build", ["goes on", "ends too"])
def test_a_migrator_is_killed_during_a_concurrent_build(at_version_1, assert_upgraded, build):
    stage = at_version_1
    stage.add_ballast()
    stage.migrate_up_to("_index_due")
    with psycopg.connect(stage.dsn) as report:
        report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")  # a build waits for its snapshot
        doomed = stage.migrator(THIS)
        [pid] = wait_until(lambda: stage.is_waiting_on("virtualxid"), "the build to wait")
        doomed.kill_all()
        if build == "ends too":
            stage.sql.rows("SELECT pg_terminate_backend(%s, 30000)", pid)
        stage.sql.rows("UPDATE queueworker.migration_step SET changed_at = changed_at - interval '1 minute'")
        successor = stage.migrator(THIS)
        successor.wait_for_output("_index_due")

    assert successor.wait() == 0
    assert_upgraded(stage)


def test_a_long_transaction_delays_the_migration_and_stops_no_enqueue(at_version_1, assert_upgraded):
    stage = at_version_1
    with psycopg.connect(stage.dsn) as long:
        long.execute("SELECT queueworker.enqueue('a.job')")
        migrator = stage.migrator(THIS)
        wait_until(lambda: stage.is_waiting_on("relation"), "the migration to wait")

        stage.sql.enqueue("a.job")
        migrator.wait_for_output("an open transaction has locked what the migration changes")

    assert migrator.wait() == 0
    assert_upgraded(stage)
    assert stage.sql.states() == {"ready": 2}
