"""The routes that change something. Each is a POST that acts once and ends in a redirect; see `forms`."""

import time

from starlette.requests import Request

from queueworker.control import Changes, Control, notices
from queueworker.control.notices import Notice
from queueworker.dashboard.forms import Answer, Form, form_route
from queueworker.dashboard.inputs import action_of, control_of, filter_of, number, path_id, text, unpack_ids
from queueworker.dashboard.links import address, here, way_back
from queueworker.errors import DatabaseError
from queueworker.storage.people.commands import Action

BULK_SECONDS = 20.0  # less than forms.PATIENCE, so that a double click still gets the answer


class _OutOfTime(Exception):
    pass


def change_job(request: Request, form: Form) -> Answer:
    control, action, job_id = control_of(request), action_of(request), path_id(request)
    return Answer(_report(control, action, control.apply(action, [job_id])))


def change_jobs(request: Request, form: Form) -> Answer:
    """The form carries the ids that were counted, so no other job can be reached."""
    control, action, filter = control_of(request), action_of(request), filter_of(request)
    older, deadline = number(request, "older"), time.monotonic() + BULK_SECONDS
    ids, done = unpack_ids(form.get("ids", "")), 0

    def stop_when_late(count: int) -> None:
        nonlocal done
        done += count
        if done < len(ids) and time.monotonic() > deadline:
            raise _OutOfTime

    try:
        changes = control.apply(action, ids, on_progress=stop_when_late, **filter)
    except _OutOfTime:
        late = f"Time ran out after {done:,} of {len(ids):,} jobs. Confirm again to go on with the rest."
        return Answer(Notice(late, False), here(request))
    except DatabaseError as error:
        if not done:
            raise
        stopped = f"Stopped after {done:,} of {len(ids):,} jobs, which stay changed: {error}."
        return Answer(Notice(stopped, False), here(request))
    next_question = address(f"/bulk/{action}", back=way_back(request), before=older, **filter) if older else None
    return Answer(_report(control, action, changes), next_question)


def _report(control: Control, action: Action, changes: Changes) -> Notice:
    sentences = control.describe(action, changes), *notices.skipped_jobs(action, changes)
    return Notice(" ".join(sentences).strip(), as_asked=not changes.skipped)


def pause(request: Request, form: Form) -> Answer:
    queue = request.path_params["queue"]
    return Answer(notices.paused(queue, control_of(request).pause(queue)))


def resume(request: Request, form: Form) -> Answer:
    queue = request.path_params["queue"]
    return Answer(notices.resumed(queue, control_of(request).resume(queue)))


def restart_worker(request: Request, form: Form) -> Answer:
    worker, *_ = control_of(request).fleet.restart_workers([request.path_params["worker"]])
    return Answer(notices.restarted(worker), "/workers")


def run_schedule(request: Request, form: Form) -> Answer:
    """The name is in the query, since it may hold slashes and dots."""
    name = text(request, "name") or ""
    job = control_of(request).fleet.tick_by_hand(name, in_code=bool(number(request, "in_code")))
    return Answer(notices.ran_schedule(name, job.id, duplicate=job.duplicate))


def cancel_batch(request: Request, form: Form) -> Answer:
    control, batch_id = control_of(request), path_id(request)
    return Answer(notices.cancelled_batch(control.batch(batch_id), control.cancel_batch(batch_id)))


ROUTES = [
    form_route("/jobs/{id}/{action}", change_job),
    form_route("/bulk/{action}", change_jobs),
    form_route("/queues/{queue}/pause", pause),
    form_route("/queues/{queue}/resume", resume),
    form_route("/workers/{worker}/restart", restart_worker),
    form_route("/schedules/run", run_schedule),
    form_route("/batches/{id}/cancel", cancel_batch),
]
