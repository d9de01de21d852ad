"""What a job adds to its batch when it runs again, and what the handles of a pipeline can be used for."""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

import pytest

from queueworker import App, InvalidArguments, InvalidSetting, Release, batch, chain, current_job

app = App()


@app.job
def note(text: str, tags: frozenset[int] = frozenset(), sizes: dict[str, int] | None = None) -> str:
    return text


@app.job
def count_notes() -> dict[str, int]:
    return Counter(filter(None, current_job().inputs()))


@app.job
def price() -> Decimal:
    return Decimal("1.10")


def add(text, **more):
    current_job().add_members([note.prepare(text, **more)])


def end_run(number):
    if current_job().attempts == number:
        raise Release


@app.job(tries=9)
def in_steps() -> None:
    job = current_job()
    job.step("one", lambda: add("step"))
    add("between")
    end_run(1)
    job.step("two", lambda: (add("step"), end_run(2)))
    with suppress(ZeroDivisionError):
        job.step("three", lambda: (add("tried twice"), 1 / 0))
    job.step("three", lambda: add("tried twice"))


@app.job(tries=9)
def in_a_loop() -> None:
    """The second run saves nothing, and each later one ends in the midst of what that one has added."""
    job = current_job()
    add("before")
    first = job.saved or 0
    add("after reading")
    for index in range(first, 5):
        if index == 1:
            end_run(1)
        add("loop", tags=frozenset([index]))
        if index == 4:
            end_run(2)
        if job.attempts != 2:
            job.save(index + 1)
            if job.attempts > 2:
                raise Release


@app.job(tries=9)
def respelled() -> None:
    order = 1 if current_job().attempts == 1 else -1
    # 0 and 8 want the same slot of a small set, so its order is that of their arrival.
    add("respelled", tags=frozenset([0, 8][::order]), sizes=dict([("a", 1), ("b", 2)][::order]))
    end_run(1)


def test_each_member_is_added_once_wherever_its_job_resumes(job_queue):
    adders = batch(job.prepare() for job in (in_steps, in_a_loop, respelled))
    _, counted = chain(adders, count_notes.prepare()).enqueue()

    job_queue.drain(app)

    expected = {"step": 2, "between": 1, "tried twice": 1, "before": 1, "after reading": 1, "loop": 5, "respelled": 1}
    assert job_queue.control.wait(counted, timeout=0) == expected


@app.job(tries=1)
def repeats_itself() -> None:
    for index in range(current_job().saved or 0, 2):
        add("the same")
        current_job().save(index + 1)


def test_equal_members_on_both_sides_of_a_save_are_refused_since_a_resumed_run_would_leave_one_out(job_queue):
    batch([repeats_itself.prepare()]).enqueue()

    with pytest.raises(InvalidArguments, match=r"note.*before its last `save`"):
        job_queue.drain(app)


def test_the_fixtures_control_gives_a_result_its_annotated_type(job_queue):
    enqueued = price.enqueue()
    job_queue.drain(app)
    assert job_queue.control.wait(enqueued) == Decimal("1.10")


def test_a_batchs_id_is_never_taken_for_a_job(job_queue):
    unrelated = note.enqueue("unrelated")
    steps = chain(batch([note.prepare("member")]), note.prepare("last")).enqueue()

    job_queue.control.cancel(*[step.id for step in steps])
    job_queue.drain(app)

    assert job_queue.control.wait(unrelated) == "unrelated"
    with pytest.raises(InvalidSetting, match="is the id of a batch"):
        job_queue.control.wait(steps[0])
