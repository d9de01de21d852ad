"""The changes. Each is a POST that ends in a redirect, so that reloading a page repeats nothing."""

import time

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queueworker.dashboard.inputs import action_of, control_of, filter_of, form_field, number, path_id, unpack_ids
from queueworker.dashboard.links import here, redirect, way_back

# Less than the time after which proxies commonly give up on a request.
BULK_SECONDS = 20.0
_MOST_FORM_BYTES = 2**20


class _OutOfTime(Exception):
    pass


def change_job(request: Request) -> Response:
    action, job_id = action_of(request), path_id(request)
    changes = control_of(request).apply(action, [job_id])
    if changes.skipped:
        raise HTTPException(409, f"cannot {action} job {job_id}: {changes.skipped[job_id]}")
    return redirect(request, way_back(request), done=action, changed=1)


async def change_jobs(request: Request) -> Response:
    """The form carries the ids that were counted, so no other job can be reached, and replicas share no state."""
    return await run_in_threadpool(_change_jobs, request, await form_field(request, "ids", _MOST_FORM_BYTES))


def _change_jobs(request: Request, packed_ids: str) -> Response:
    action, filter, older = action_of(request), filter_of(request), number(request, "older")
    deadline = time.monotonic() + BULK_SECONDS

    def stop_when_late(count: int) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    try:
        changes = control_of(request).apply(action, unpack_ids(packed_ids), on_progress=stop_when_late, **filter)
    except _OutOfTime:
        return redirect(request, here(request), done="part")
    notice = {"done": action, "changed": len(changes.changed), "skipped": len(changes.skipped)}
    if older:
        return redirect(request, f"/bulk/{action}", back=way_back(request), before=older, **filter, **notice)
    return redirect(request, way_back(request), **notice)


def pause(request: Request) -> Response:
    control_of(request).pause(request.path_params["queue"])
    return redirect(request, way_back(request), done="pause")


def resume(request: Request) -> Response:
    control_of(request).resume(request.path_params["queue"])
    return redirect(request, way_back(request), done="resume")


def restart_worker(request: Request) -> Response:
    control_of(request).fleet.restart_workers([request.path_params["worker"]])
    return redirect(request, "/workers", done="restart")


def cancel_batch(request: Request) -> Response:
    control_of(request).cancel_batch(path_id(request))
    return redirect(request, way_back(request), done="cancel_batch")


ROUTES = [
    Route("/jobs/{id}/{action}", change_job, methods=["POST"]),
    Route("/bulk/{action}", change_jobs, methods=["POST"]),
    Route("/queues/{queue}/pause", pause, methods=["POST"]),
    Route("/queues/{queue}/resume", resume, methods=["POST"]),
    Route("/workers/{worker}/restart", restart_worker, methods=["POST"]),
    Route("/batches/{id}/cancel", cancel_batch, methods=["POST"]),
]
