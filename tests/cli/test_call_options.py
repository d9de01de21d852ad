"""The options of one call, and `jobs run-now`"""


def test_a_job_is_enqueued_for_later_with_its_own_options_and_then_run_now(cli, workers, sql):
    options = "--delay=1h", "--timeout=1m", "--tries=2", "--expires=1h", "--meta=source=a=b"
    job_id = cli.json("enqueue", "hurried", '{"seconds": 0.3}', *options)["id"]
    echo = cli.json("enqueue", "sleeps", '{"seconds": 0}', "--app=tests.apps.optioned:app", *options)["id"]

    assert cli.run("jobs", "run-now", "--queue=default", "--yes").stdout == "Brought forward 2 jobs.\n"
    assert "it is due already" in cli.run("jobs", "run-now", job_id, code=1).stderr
    workers.drain("optioned")

    assert sql.job(job_id).state == "succeeded"
    assert sql.job(echo).result == {"source": "a=b", "region": "eu"}


def test_dsn_wins_over_the_database_of_the_app(cli, sql, dsn):
    cli.run("enqueue", "tests.apps.rotating.note", '{"key": "a"}', "--app", "tests.apps.rotating", "--dsn", dsn)

    assert [job.args for job in sql.jobs()] == [{"key": "a"}]
