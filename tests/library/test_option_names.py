"""A name that we do not have is answered with the one to use."""

import copy
import re

import pytest

from queueworker import App, Enqueued, InvalidArguments, InvalidSetting, batch, chain
from queueworker.jobs import advice
from queueworker.jobs.options import JobOptions


def send(order_id: int) -> None: ...


PLACES = {
    "App": App,
    "job": lambda **options: App().job(**options)(send),
    "options": lambda **options: App().job(send).options(**options),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("max_retries", "tries=4"),
        ("time_limit", "timeout="),
        ("task_time_limit", "timeout="),
        ("soft_time_limit", "timeout_grace="),
        ("countdown", "delay="),
        ("eta", "run_at="),
        ("bind", "current_job"),
        ("acks_late", "at_most_once="),
        ("broker", "dsn="),
        ("qeue", "did you mean queue"),
        ("zzz", "the options are .*priority"),
    ],
)
def test_an_unknown_option_is_answered_in_every_place(place, name, ours):
    with pytest.raises(InvalidSetting, match=f"there is no option '{name}'; .*{ours}"):
        PLACES[place](**{name: 3})


@pytest.mark.parametrize(
    ("place", "name", "answer"),
    [
        ("App", "poolsize", "did you mean pool_size"),
        ("App", "name", "give it to @app.job"),
        ("job", "nmae", "did you mean name"),
        ("job", "delay", r"\.options\(delay="),
        ("options", "dealy", "did you mean delay"),
        ("options", "at_most_once", "give it to @app.job"),
    ],
)
def test_the_answer_fits_the_place(place, name, answer):
    with pytest.raises(InvalidSetting, match=answer):
        PLACES[place](**{name: 3})


def test_celerys_methods_are_answered_with_ours():
    app = App()
    job = app.job(send)

    for owner, name, ours in [
        (job, "delay", "enqueue"),
        (job.options(), "apply_async", "enqueue"),
        (app, "task", "job"),
        (chain(job.prepare(1)), "delay", "enqueue"),
        (batch([job.prepare(1)]), "apply_async", "enqueue"),
        (Enqueued(1), "get", "control.wait"),
        (Enqueued(1), "ready", "control.get"),
    ]:
        with pytest.raises(AttributeError, match=f"Celery's name.*{ours}"):
            getattr(owner, name)
    assert copy.copy(job).name == job.name
    with pytest.raises(InvalidArguments, match=r"\.options\(delay="):
        job.enqueue(1, countdown=5)


def test_the_advice_names_only_options_that_exist():
    texts = [advice.unknown_option(name, (), ()) for name in advice._CELERY_OPTIONS]
    named = re.findall(r"(\w+)=", " ".join([*texts, *advice.JOB_ATTRIBUTES.values(), *advice.APP_ATTRIBUTES.values()]))
    ours = {*JobOptions.__annotations__, *advice.CALL_OPTIONS, "dsn"}

    assert set(named) - ours == {"max_retries"}
    assert ours.isdisjoint(advice._CELERY_OPTIONS)


def test_no_queue_means_the_default_one():
    def queue_of(job):
        return job.prepare(1).placement.queue

    assert queue_of(App(queue=None).job(queue=None)(send)) == "default"
    assert queue_of(App(queue="mail").job(queue=None)(send)) == "mail"
    assert queue_of(App().job(queue="vip")(send).options(queue=None)) == "vip"


@pytest.mark.parametrize("name", ["billing", "shop.tasks", "__main__"])
def test_a_name_for_the_app_is_refused_where_it_is_written(name):
    with pytest.raises(InvalidSetting, match="not a name for the app"):
        App(name)
