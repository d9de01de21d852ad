"""Templates, and what all of them can use. Everything that they print is escaped."""

from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from queueworker.control.changes import APPLIES_TO
from queueworker.control.formats import PAST_TENSE
from queueworker.dashboard import formats
from queueworker.dashboard.links import here, link, local_path, way_back
from queueworker.units import counted

_templates = Environment(
    loader=PackageLoader("queueworker.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update({each.__name__: each for each in formats.FILTERS})
_templates.globals["applies_to"] = APPLIES_TO
for _name in _templates.list_templates():  # compiled now, so that the first visitor does not wait for it
    _templates.get_template(_name)

_DONE = {
    "pause": "Paused the queue. Its running jobs will finish.",
    "resume": "Resumed the queue.",
    "restart": "The worker will finish its jobs and then restart.",
    "cancel_batch": "Cancelled the batch. Its running jobs will finish.",
    "part": "Part of the jobs are done. Confirm again to go on with the rest.",
}


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    page = _templates.get_template(template).render(
        link=partial(link, request),
        path=local_path(request),
        here=here(request),
        back=way_back(request),
        notice=_notice(request),
        read_only=request.app.state.read_only,
        has_login=request.app.state.has_login,
        **values,
    )
    return HTMLResponse(page, status)


def problem(request: Request, status: int, title: str, message: str) -> HTMLResponse:
    retries = status == 503 and request.method == "GET"
    return render(request, "problem.html", status, heading=title, message=message, status=status, retries=retries)


def _notice(request: Request) -> str | None:
    """Made of our own words and numbers, so that a link cannot put a message on the page."""
    query = request.query_params
    done = query.get("done", "")
    if done not in PAST_TENSE:
        return _DONE.get(done)
    changed, skipped = (int(n) if (n := query.get(key, "")[:12]).isdecimal() else 0 for key in ("changed", "skipped"))
    rest = f" Skipped {skipped:,}: they no longer match, or their unique key is taken." if skipped else ""
    return f"{PAST_TENSE[done]} {counted(changed, 'job')}.{rest}"
