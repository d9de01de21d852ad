"""The SQL that takes a database from any earlier state to this release.

Each step notes that it is done and skips itself from then on. So the steps can be repeated, be cut short at any
point, and be run by several migrators at once. A file of a migration is a step, and its text decides how it runs:

CREATE INDEX CONCURRENTLY   outside a transaction, unless the table is small
with COMMIT in it           as a procedure, for work in chunks that is safe to do twice
anything else               in one transaction, which gives up after waiting 2 s for a lock
"""

import re
from dataclasses import dataclass
from typing import Literal

from queueworker.storage.schema import sources
from queueworker.storage.schema.sources import OLDEST_CODE, RELEASE, VERSION

BEING_BUILT = "55006"
KEPT_RELEASES = 10

_INDEX = re.compile(r"^CREATE (?:UNIQUE )?INDEX CONCURRENTLY (\w+)\s+ON (\S+)", re.MULTILINE)
# Up to this size an index is built under a lock, in milliseconds. Building it concurrently would mean waiting for
# every open transaction in the database, even for a table that is empty.
_SMALL_TABLE_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Statement:
    sql: str
    # A procedure commits by itself. The rows of a generator are statements, to be run outside a transaction.
    kind: Literal["transaction", "procedure", "generator"] = "transaction"


@dataclass(frozen=True)
class Step:
    version: int
    name: str
    statements: list[Statement]


_PREPARATION = """
IF current_setting('server_version_num')::integer < 140000 THEN
    RAISE 'QueueWorker needs PostgreSQL 14 or later, and this is %', current_setting('server_version');
END IF;
IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
    RAISE 'QueueWorker needs a database in UTF8, and this one is in %', current_setting('server_encoding');
END IF;
-- IF NOT EXISTS would need a right that the owner of a ready-made schema may lack.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'queueworker') THEN
    CREATE SCHEMA queueworker;
END IF;
IF to_regclass('queueworker.migration') IS NULL THEN
    CREATE TABLE queueworker.migration (
        version     integer PRIMARY KEY,
        oldest_code integer NOT NULL,
        applied_at  timestamptz NOT NULL DEFAULT now()
    );
END IF;

-- A role that has a right on that table was given it ON ALL TABLES, and so gets it on what is added from here on.
DECLARE
    v record;
BEGIN
    FOR v IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'queueworker.migration'::regclass AND grantee <> (SELECT oid FROM pg_roles WHERE rolname = current_user)
    LOOP
        EXECUTE format('ALTER DEFAULT PRIVILEGES IN SCHEMA queueworker GRANT %s ON TABLES TO %s', v.privilege_type, v.grantee);
        EXECUTE format('ALTER DEFAULT PRIVILEGES IN SCHEMA queueworker GRANT EXECUTE ON ROUTINES TO %s', v.grantee);
        CONTINUE WHEN v.privilege_type <> 'INSERT';
        EXECUTE format('ALTER DEFAULT PRIVILEGES IN SCHEMA queueworker GRANT USAGE ON SEQUENCES TO %s', v.grantee);
    END LOOP;
END;

IF to_regclass('queueworker.release') IS NULL THEN
    CREATE TABLE queueworker.migration_step (
        name       text PRIMARY KEY,
        done       boolean NOT NULL,
        changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
    );
    CREATE TABLE queueworker.release (
        id           text PRIMARY KEY,  -- the suffix of its routines
        version      integer NOT NULL,
        installed_at timestamptz NOT NULL DEFAULT clock_timestamp()
    );
END IF;
"""  # noqa: E501

# Lock the views first, as readers do, or we could deadlock with them. These statements change nothing, and only take
# the lock. LOCK would take the tables under the views as well, and so stall the queue.
_LOCK_VIEWS = "".join(
    f"ALTER VIEW IF EXISTS queueworker.{view} RESET (check_option);\n" for view in ("jobs", "any_job", "runs")
)

# If an administrator migrates, act as the owner of the tables. Otherwise that owner could not install the next release.
_ACT_AS_OWNER = """PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
WHERE oid = to_regclass('queueworker.migration') AND pg_has_role(relowner, 'USAGE')
AND has_schema_privilege(relowner, relnamespace, 'CREATE');"""

# Keep the newest releases, among them the one that serves the interface. A worker of a dropped release installs it
# again.
_DROP_OLD_RELEASES = f"""
DECLARE
    v_drop text;
BEGIN
    FOR v_drop IN
        WITH old AS (
            DELETE FROM queueworker.release r
            WHERE id IN (SELECT id FROM queueworker.release ORDER BY version DESC, installed_at DESC OFFSET {KEPT_RELEASES})
              AND id <> '{RELEASE}' AND NOT EXISTS (SELECT FROM queueworker.worker WHERE release = r.id)
            RETURNING '%' || id AS pattern
        )
        SELECT format('DROP ROUTINE IF EXISTS queueworker.%I CASCADE', proname) FROM pg_proc, old
        WHERE pronamespace = 'queueworker'::regnamespace AND proname LIKE pattern
        UNION ALL
        SELECT format('DROP TYPE IF EXISTS queueworker.%I CASCADE', typname) FROM pg_type, old
        WHERE typnamespace = 'queueworker'::regnamespace AND typname LIKE pattern AND typtype = 'c'
    LOOP
        EXECUTE v_drop;
    END LOOP;
END;
"""  # noqa: E501


def preparation() -> Statement:
    return _transaction(_PREPARATION)


def steps() -> list[Step]:
    """The last one also installs this release's routines, in the transaction that completes the schema."""
    found = []
    for version, oldest_code in OLDEST_CODE.items():
        files = sources.read("migrations", f"{version:04}")
        for file, sql in files.items():
            name, last = f"{version}/{file}", file == max(files)
            to_do = _to_do(version, name)
            statements, body = _before_the_transaction(name, sql, to_do)
            body += _note(name, done=True)
            if last:
                body += f"INSERT INTO queueworker.migration (version, oldest_code) VALUES ({version}, {oldest_code});\n"
            body = f"IF {to_do} THEN\n{body}END IF;\n"
            statements.append(_transaction(_with_installation(body) if last and version == VERSION else body))
            found.append(Step(version, name, statements))
    return found


def script() -> str:
    """All of it for psql."""
    statements = [preparation(), *(statement for step in steps() for statement in step.statements)]
    texts = [statement.sql + (" \\gexec" if statement.kind == "generator" else ";") for statement in statements]
    return "\n\n".join(
        ["\\set ON_ERROR_STOP on\nSET statement_timeout = 0;\nSET lock_timeout = 0;", *texts, "RESET ALL;"]
    )


def _to_do(version: int, name: str) -> str:
    return (
        f"NOT EXISTS (SELECT FROM queueworker.migration WHERE version = {version})\n"
        f"AND NOT EXISTS (SELECT FROM queueworker.migration_step WHERE name = '{name}' AND done)"
    )


def _note(name: str, *, done: bool) -> str:
    return (
        f"INSERT INTO queueworker.migration_step (name, done) VALUES ('{name}', {done})\n"
        "ON CONFLICT (name) DO UPDATE SET done = excluded.done, changed_at = excluded.changed_at;\n"
    )


def _before_the_transaction(name: str, sql: str, to_do: str) -> tuple[list[Statement], str]:
    """What a file needs done outside a transaction, and what is left for the one that notes the step as done."""
    if index := _INDEX.search(sql):
        return _build_index(name, sql, to_do, f"queueworker.{index[1]}", index[2])
    if re.search(r"^\s*COMMIT;", sql, re.MULTILINE):
        return [Statement(f"DO $step$ BEGIN IF {to_do} THEN\n{sql}END IF; END $step$", "procedure")], ""
    return [], sql


def _build_index(name: str, sql: str, to_do: str, index: str, table: str) -> tuple[list[Statement], str]:
    """Two concurrent builds on one table would deadlock, and no lock of ours lasts through one behind a pooler.

    So a migrator first notes the time, which keeps others away for 5 s. After that they see its build in pg_locks.
    """
    is_valid = f"EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('{index}') AND indisvalid)"
    busy = f"RAISE SQLSTATE '{BEING_BUILT}' USING MESSAGE = 'another session is building {index}';"
    begin = f"""IF {to_do} AND NOT {is_valid} THEN
IF EXISTS (SELECT FROM queueworker.migration_step WHERE name = '{name}' AND changed_at > clock_timestamp() - interval '5 s')
OR EXISTS (
    SELECT FROM pg_locks WHERE relation = '{table}'::regclass AND mode = 'ShareUpdateExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (NOT granted OR pid IN (SELECT pid FROM pg_stat_progress_create_index))
) THEN
    {busy}
END IF;
DROP INDEX IF EXISTS {index};  -- a build that was cut short has left it invalid
IF pg_relation_size('{table}') <= {_SMALL_TABLE_BYTES} THEN
{sql.replace("INDEX CONCURRENTLY", "INDEX")}END IF;
{_note(name, done=False)}END IF;
"""  # noqa: E501
    build = f"SELECT $index${sql}$index$ WHERE to_regclass('{index}') IS NULL AND {to_do}"
    return [_transaction(begin), Statement(build, "generator")], f"IF NOT {is_valid} THEN {busy} END IF;\n"


def _with_installation(last_step: str) -> str:
    """Add the installation of the routines. The interface is installed too, unless the database's schema is newer."""
    return sources.resolve(f"""
IF NOT EXISTS (SELECT FROM queueworker.release WHERE id = '{RELEASE}') THEN
{_LOCK_VIEWS}
{last_step}
INSERT INTO queueworker.release (id, version) VALUES ('{RELEASE}', {VERSION});

{sources.ROUTINES}
IF (SELECT max(version) FROM queueworker.migration) = {VERSION} THEN

{sources.INTERFACE}
END IF;
{_DROP_OLD_RELEASES}END IF;
""")


def _transaction(body: str) -> Statement:
    """Sent in one piece, so that no lock is ever held while the server waits for the client.

    Migrators take turns. A long wait for any other lock would stall the workers that queue up behind it.
    Autovacuum gives way after one second, so the wait has to be longer than that.
    """
    return Statement(f"""BEGIN ISOLATION LEVEL READ COMMITTED;
DO $step$ BEGIN
PERFORM pg_advisory_xact_lock(7177, 1);
SET LOCAL lock_timeout = '2s';
SET LOCAL client_min_messages = warning;
{_ACT_AS_OWNER}
{body}END $step$;
COMMIT""")
