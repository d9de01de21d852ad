"""Templates, and what all of them can use. Everything that they print is escaped."""

from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from queueworker.control.changes import APPLIES_TO, verb
from queueworker.control.formats import batch_counts, why_cancelled
from queueworker.control.notices import SEARCH_SCOPE, awaiting_rescue, no_worker, restart_terms
from queueworker.dashboard import formats, forms
from queueworker.dashboard.links import here, link, local_path, way_back
from queueworker.errors import AccessDenied, DatabaseError, NotFound, SchemaError

_templates = Environment(
    loader=PackageLoader("queueworker.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update({each.__name__: each for each in formats.FILTERS})
_templates.globals.update(
    applies_to=APPLIES_TO,
    awaiting_rescue=awaiting_rescue,
    batch_counts=batch_counts,
    new_token=forms.new_token,
    no_worker=no_worker,
    restart_terms=restart_terms,
    search_scope=SEARCH_SCOPE,
    verb=verb,
    why_cancelled=why_cancelled,
)
for _name in _templates.list_templates():  # compiled now, so that the first request does not wait for it
    _templates.get_template(_name)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    has_notice = status == 200 and template != "login.html"  # the login page is public
    page = _templates.get_template(template).render(
        link=partial(link, request),
        path=local_path(request),
        here=here(request),
        back=way_back(request),
        notice=forms.notice_of(request) if has_notice else None,
        read_only=request.app.state.read_only,
        has_login=request.app.state.has_login,
        **values,
    )
    return HTMLResponse(page, status)


def problem(request: Request, status: int, title: str, message: str) -> HTMLResponse:
    retries = status == 503 and request.method == "GET"
    return render(request, "problem.html", status, heading=title, message=message, status=status, retries=retries)


def error_page(request: Request, error: Exception) -> HTMLResponse:
    match error:
        case HTTPException(status_code=404):
            return problem(request, 404, "Not found", "there is no page at this address")
        case HTTPException():
            return problem(request, error.status_code, "That did not work", error.detail)
        case NotFound():
            return problem(request, 404, "Not found", str(error))
        case SchemaError():
            return problem(request, 503, "The database is not set up", str(error))
        case AccessDenied():
            return problem(request, 503, "The database refuses the connection", str(error))
        case DatabaseError():
            return problem(request, 503, "The database is unavailable", str(error))
    return problem(request, 400, "That did not work", str(error))
