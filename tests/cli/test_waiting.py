"""The command line says why a job waits, and what else a change reaches."""

from queueworker import App, batch, chain


def test_a_pipeline_in_a_paused_queue(cli, dsn, request):
    app = App(dsn)
    request.addfinalizer(app.close)
    job = app.job(name="plain")(lambda: None).prepare
    chain(job(), batch([job(), job()], name="pages", on_success=job())).enqueue()
    app.control.pause("default")

    shown = cli.run("jobs", "show", 3).stdout
    assert "It waits for job 2 (plain) to succeed, which is ready. The queue default is paused." in shown
    assert "then batch pages #1  2 unfinished" in shown
    assert "plain #3  scheduled  <- this job" in shown
    reasons = [each["explanation"]["reason"] for each in cli.json("jobs", "list")]
    assert reasons == ["batch", "predecessor", "predecessor", "paused"]
    question = cli.run("jobs", "cancel", "--state", "ready", "--dry-run").stdout
    assert question == "This would cancel 1 ready job. 3 other jobs further on in the pipeline will be cancelled.\n"
