"""A mistake in code or configuration is refused early, with its cause and its fix."""

import traceback
from datetime import UTC, datetime
from urllib.parse import urlsplit

import psycopg
import pytest

from queueworker import App, DatabaseUnavailable, InvalidArguments, InvalidSetting, SchemaError

SECRET = "hunter2"


def send(order_id: int) -> None: ...


def enqueue_on(dsn):
    App(dsn).job(send).enqueue(1)


def whole_traceback(refusal):
    return "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timout": 5}, "did you mean timeout"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"tries": 0}, "tries: 0 is not a whole number from 1"),
        ({"queue": "mail, default"}, "not a queue name"),
        ({"name": ""}, "not a job name"),
        ({"backoff": 5}, "never retried; add tries"),
    ],
)
def test_a_wrong_job_option_is_refused_at_import(options, message):
    with pytest.raises(InvalidSetting, match=message):
        App().job(**options)(send)


def test_two_jobs_cannot_share_a_name():
    app = App()
    app.job(name="send")(send)

    with pytest.raises(InvalidSetting, match="job send: another job has this name"):
        app.job(name="send")(enqueue_on)


def test_arguments_without_names_are_refused_at_import():
    with pytest.raises(InvalidSetting, match=r"`order_ids`.*use named parameters or a list"):
        App().job(lambda *order_ids: None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "not a duration"),
        ({"run_at": datetime.fromisoformat("2030-01-01T00:00")}, "time zone"),
        ({"delay": 1, "run_at": datetime(2030, 1, 1, tzinfo=UTC)}, "give one"),
        ({"priority": 2**40}, "not a whole number"),
        ({"queue": ""}, "not a queue name"),
        ({"connection": "default"}, "psycopg"),
    ],
)
def test_a_wrong_enqueue_option_is_refused(basic, sql, options, message):
    with pytest.raises(InvalidSetting, match=message):
        basic.note.options(**options).enqueue(1)

    assert sql.jobs() == []


def test_enqueue_many_explains_that_it_takes_prepared_jobs(basic):
    with pytest.raises(InvalidArguments, match=r"\.prepare"):
        basic.app.enqueue_many([1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("'a.job', '[1, 2]'", "args must be a JSON object"),
        ("'a.job', NULL", "args must be a JSON object"),
        ("'', '{}'", "name must have"),
        ("'a.job', '{}', queue => 'two words'", "queue 'two words' must"),
        ("'a.job', '{}', run_at => 'infinity'", "run_at must be finite"),
    ],
)
def test_plain_sql_refuses_what_could_never_run(sql, call, message):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
        sql.value(f"SELECT queueworker.enqueue({call})")


def test_without_a_database_it_says_how_to_name_one():
    with pytest.raises(InvalidSetting, match="set QUEUEWORKER_DSN"):
        enqueue_on(None)


def test_without_the_schema_it_says_to_migrate(empty_dsn):
    with pytest.raises(SchemaError, match="queueworker migrate"):
        enqueue_on(empty_dsn)


def test_without_the_schema_it_says_so_on_the_callers_connection_too(empty_dsn):
    with psycopg.connect(empty_dsn) as connection, pytest.raises(SchemaError, match="queueworker migrate"):
        App().job(send).options(connection=connection).enqueue(1)


def test_an_unreachable_database_is_named_without_its_password(proxy):
    url = urlsplit(proxy.dsn)
    proxy.cut(refuse_new=True)

    with pytest.raises(DatabaseUnavailable, match=f"cannot connect to the database at 127.0.0.1:{url.port}") as refusal:
        enqueue_on(proxy.dsn)

    assert url.password not in whole_traceback(refusal)


@pytest.mark.parametrize("password", [f"{SECRET}%zz", f"a@{SECRET}", f"{SECRET}/a"])
def test_a_password_that_breaks_the_url_is_not_echoed(server, password):
    with pytest.raises(InvalidSetting, match="connection string cannot be read") as refusal:
        enqueue_on(f"postgresql://postgres:{password}@127.0.0.1:{server.port}/postgres")

    assert SECRET not in whole_traceback(refusal)


def test_a_connection_among_the_arguments_is_pointed_to_options():
    @App().job
    def send(order_id: int) -> None: ...

    with pytest.raises(InvalidArguments, match=r"write \.options\(connection=…\)"):
        send.enqueue(1, connection=object())
