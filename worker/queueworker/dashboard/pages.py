"""The pages, which only read. They are plain functions, so Starlette runs them in threads."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queueworker.control import Tally
from queueworker.control.changes import APPLIES_TO
from queueworker.control.filters import STATES
from queueworker.dashboard.charts import Trends
from queueworker.dashboard.inputs import action_of, control_of, filter_of, number, pack_ids, path_id, text
from queueworker.dashboard.links import redirect
from queueworker.dashboard.rendering import render
from queueworker.errors import InvalidSetting
from queueworker.storage.people.failures import GROUPED
from queueworker.storage.people.fleet import WorkerInfo

PAGE_SIZE = 50
# One confirmation covers at most this many jobs. If more match, the next page asks about the older ones.
MOST_CONFIRMED = 25_000
COUNT_SECONDS = 2.0
LIST_SECONDS = 0.07
SPANS = ("10m", "1h", "6h", "24h")


def overview(request: Request) -> Response:
    fleet, queue, span = control_of(request).fleet, text(request, "queue"), text(request, "span") or "1h"
    if span not in SPANS:
        raise InvalidSetting(f"{span!r:.80} is not a span; there are {', '.join(SPANS)}")
    return render(
        request,
        "overview.html",
        queue=queue,
        span=span,
        spans=SPANS,
        queues=[each for each in fleet.queues() if queue in (None, each.name)],
        workers=_workers_of(request, queue),
        trends=Trends(fleet.activity(span, queue=queue)),
    )


def queues(request: Request) -> Response:
    return render(request, "queues.html", queues=control_of(request).fleet.queues())


def jobs(request: Request) -> Response:
    filter = filter_of(request)
    if by_id := re.fullmatch(r"#([0-9]{1,18})", (filter.get("search") or "").strip()):
        return redirect(request, f"/jobs/{by_id[1]}")
    control, before = control_of(request), number(request, "before")
    page = control.page(before=before, limit=PAGE_SIZE, timeout=LIST_SECONDS, **filter)
    partial = page.before and len(page.jobs) < PAGE_SIZE
    if before or (page.before and not filter.get("search")):
        tally = control.tally(**filter)
    else:  # the page has all of them, or counting would repeat its search
        tally = Tally(len(page.jobs), "at least" if page.before else "exact")
    return render(
        request,
        "jobs.html",
        page=page,
        partial=partial,
        tally=tally,
        reasons=control.explain_all(job.id for job in page.jobs if not job.finished_at),
        before=before,
        filter=filter,
        states=STATES,
    )


def job(request: Request) -> Response:
    control = control_of(request)
    job = control.get(path_id(request))
    pipeline = control.pipeline(job.id)
    actions = [action for action, states in APPLIES_TO.items() if job.state in states]
    others = {action: control.consequences(action, [job.id]).summary if pipeline else "" for action in actions}
    why = control.explain_all([job.id]).get(job.id)
    return render(request, "job.html", job=job, why=why, pipeline=pipeline, others=others)


def download(request: Request) -> Response:
    job, part = control_of(request).get(path_id(request)), request.path_params["part"]
    if (body := {"args": job.args_json, "result": job.result_json}.get(part)) is None:
        raise HTTPException(404)
    headers = {"content-disposition": f'attachment; filename="job-{job.id}-{part}.json"'}
    return Response(body, media_type="application/json", headers=headers)


def failed(request: Request) -> Response:
    queue, search = text(request, "queue"), text(request, "search")
    found = control_of(request).fleet.failures(queue=queue, search=search)
    return render(
        request, "failed.html", groups=found.groups, partial=found.partial, queue=queue, search=search, grouped=GROUPED
    )


def confirm(request: Request) -> Response:
    action, filter = action_of(request), filter_of(request)
    before = number(request, "before")
    preview = control_of(request).preview(action, before=before, limit=MOST_CONFIRMED, timeout=COUNT_SECONDS, **filter)
    ids, others = pack_ids(preview.ids), control_of(request).consequences(action, preview.in_pipelines).summary
    return render(
        request, "confirm.html", action=action, filter=filter, before=before, preview=preview, ids=ids, others=others
    )


def workers(request: Request) -> Response:
    queue = text(request, "queue")
    return render(request, "workers.html", workers=_workers_of(request, queue), queue=queue)


def _workers_of(request: Request, queue: str | None) -> list[WorkerInfo]:
    return [worker for worker in control_of(request).fleet.workers() if queue in (None, *worker.queues)]


def schedules(request: Request) -> Response:
    prefix, after = text(request, "prefix"), text(request, "after")
    found, next_after = control_of(request).fleet.schedule_page(prefix=prefix or "", after=after or "", limit=PAGE_SIZE)
    return render(request, "schedules.html", schedules=found, prefix=prefix, after=after, next_after=next_after)


def batches(request: Request) -> Response:
    found = control_of(request).batches(before=number(request, "before"), limit=PAGE_SIZE + 1)
    older = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
    return render(request, "batches.html", batches=found[:PAGE_SIZE], older=older)


def batch(request: Request) -> Response:
    control, batch_id = control_of(request), path_id(request)
    return render(request, "batch.html", batch=control.batch(batch_id), pipeline=control.batch_pipeline(batch_id))


ROUTES = [
    Route("/", overview),
    Route("/queues", queues),
    Route("/jobs", jobs),
    Route("/jobs/{id}", job),
    Route("/jobs/{id}/{part}.json", download),
    Route("/failed", failed),
    Route("/bulk/{action}", confirm),
    Route("/workers", workers),
    Route("/schedules", schedules),
    Route("/batches", batches),
    Route("/batches/{id}", batch),
]
