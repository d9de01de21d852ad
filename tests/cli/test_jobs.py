"""`queueworker jobs` and `queueworker enqueue`"""

import json
import sys

from click.testing import CliRunner

from queueworker.cli import main
from queueworker.storage.people import browse

APP = "--app=tests.apps.basic:app"


def test_from_a_failure_to_its_cause_and_a_retry_with_the_users_text_shown_as_text(cli, basic, workers, sql):
    message = "[bold]no[/bold] :smile: \x1b[2J \x9b \u202e"
    job_id = basic.fail.enqueue(message).id
    workers.drain("basic")

    status = cli.run("status").stdout
    listing = cli.run("jobs", "list", "--error-type=ValueError").stdout
    page = cli.run("jobs", "show", job_id).stdout

    assert ["1", "tests.apps.basic.fail", "ValueError"] in map(str.split, status.splitlines())
    for output in listing, page:
        assert r"ValueError: [bold]no[/bold] :smile: \x1b[2J \x9b \u202e" in output
        assert not set(output) & set("\x1b\x9b\u202e")
    assert "raise ValueError(message)" in page
    assert f"for job {job_id}" in cli.run("jobs", "list", "--name=tests.apps.basic.fail:on_failure").stdout
    assert "--name takes a full name" in cli.run("jobs", "list", "--name=fail").stderr
    assert cli.json("jobs", "show", job_id)["args"] == {"message": message}

    assert cli.json("jobs", "retry", job_id, 999, code=1) == {
        "changed": [job_id],
        "skipped": {"999": "there is no such job"},
    }
    assert sql.job(job_id).state == "ready"


def test_a_bulk_change_is_counted_and_needs_a_yes(cli, sql):
    for queue in "mail", "mail", "other":
        sql.enqueue("any", queue=queue)
    cancel = "jobs", "cancel", "--queue=mail"

    assert cli.json(*cancel, "--dry-run") == {"count": 2}
    assert "no terminal to ask on; add --yes" in cli.run(*cancel, code=2, input="y\n").stderr
    assert "Cancel 2 jobs" in cli.answer("n", *cancel, code=1).stderr
    assert sql.states() == {"ready": 3}

    assert "Cancelled 2 jobs." in cli.answer("y", *cancel).stdout
    assert cli.run("jobs", "delete", "--state=cancelled", "--yes").stdout == "Deleted 2 jobs.\n"
    assert [job.queue for job in sql.jobs()] == ["other"]


def test_bad_input_changes_nothing_and_has_its_own_exit_code(cli, sql):
    sql.enqueue("any")

    for arguments, code, message in [
        (["jobs", "delete", "--yes"], 2, "say which jobs"),
        (["jobs", "delete", "--yes", "--search="], 2, "it is empty"),
        (["jobs", "list", "--state=broken"], 2, "there are scheduled, ready"),
        (["jobs", "show", "x"], 2, "is not an id"),
        (["jobs", "cancel", "99"], 3, "no such job"),
        (["enqueue", "any", "[1]"], 2, "give a JSON object"),
        (["enqueue", "any", r'{"a": "\u0000"}'], 2, "NUL character"),
        (["enqueue", "any", "--run-at=2030-01-01"], 2, "not a time with a zone"),
        (["enqueue", APP, "mail"], 3, "did you mean tests.apps.basic.mail?"),
        (["enqueue", APP, "tests.apps.basic.say", '{"text": 1}'], 2, "`text`"),
    ]:
        assert message in cli.run(*arguments, code=code).stderr

    assert sql.states() == {"ready": 1}


def test_enqueue_takes_the_jobs_own_queue_only_from_an_app(cli, sql):
    plain = cli.json("enqueue", "tests.apps.basic.mail", "-", "--delay=1h", "--priority=3", input='{"key": 1}')
    cli.env["QUEUEWORKER_APP"] = "tests.apps.basic:app"
    checked = cli.json("enqueue", "tests.apps.basic.mail", '{"key": 2}')

    assert [(job.id, job.queue, job.state, job.priority, job.args) for job in sql.jobs()] == [
        (plain["id"], "default", "scheduled", 3, {"key": 1}),
        (checked["id"], "mail", "ready", 0, {"key": 2}),
    ]


def test_a_bulk_change_takes_only_jobs_that_were_counted_and_still_match(dsn, sql, monkeypatch):
    comes_due, _, is_put_off = (sql.enqueue(name) for name in ("comes due", "stays", "is put off"))
    put_off = "UPDATE queueworker.job SET waits_for = 'time', run_at = now() + %s::interval WHERE id = %s"
    sql.rows(put_off, "1h", comes_due)

    def answer_late(change):
        assert change == "delete 2 ready jobs"
        sql.rows(put_off, "0", comes_due)
        sql.rows(put_off, "1h", is_put_off)
        sql.enqueue("late")

    monkeypatch.setattr(sys.modules["queueworker.cli.jobs"], "confirm", answer_late)

    result = CliRunner().invoke(main, ["jobs", "delete", "--state=ready", f"--dsn={dsn}"], catch_exceptions=False)

    assert [job.name for job in sql.jobs()] == ["comes due", "is put off", "late"]
    assert (result.exit_code, result.stderr) == (1, f"Skipped job {is_put_off}: it does not match the filter.\n")


def test_a_search_that_runs_out_of_time_says_so_and_how_to_go_on(dsn, sql, monkeypatch):
    monkeypatch.setattr(browse, "WINDOW", 2)
    oldest, edge, newest = (sql.enqueue(name) for name in ("needle", "hay", "needle"))

    def search(*options):
        return CliRunner().invoke(main, ["jobs", "list", f"--dsn={dsn}", *options], catch_exceptions=False)

    def found(*options):
        result = search("--search=needle", "--json", *options)
        return result.exit_code, [job["id"] for job in json.loads(result.stdout)]

    stopped = search("--search=absent", "--timeout=0")

    assert (stopped.exit_code, "No job matches" in stopped.output) == (1, False)
    assert f"go on with --before {edge}" in stopped.stderr
    assert found("--timeout=0") == (1, [newest])
    assert found("--timeout=0", f"--before={edge}") == (0, [oldest])
    assert found("--timeout=1h") == (0, [newest, oldest])


def test_arguments_that_are_too_deep_to_indent_are_shown_as_stored(cli, sql):
    job_id = sql.value("SELECT queueworker.enqueue('deep', %s::jsonb)", f'{{"a": {"[" * 3000}{"]" * 3000}}}')

    assert "[[[[" in cli.run("jobs", "show", job_id).stdout
    assert "[[[[" in cli.run("jobs", "show", job_id, "--json").stdout


def test_an_age_without_a_unit_deletes_nothing(cli, sql):
    sql.enqueue("recent")
    sql.rows("UPDATE queueworker.job SET created_at = now() - interval '1h'")

    result = CliRunner().invoke(main, ["jobs", "delete", "--older-than=30", "--yes", f"--dsn={sql.dsn}"])

    assert (result.exit_code, len(sql.jobs())) == (2, 1)
    assert "needs a unit, such as 30d" in result.output
