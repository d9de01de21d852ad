"""Addresses. Code and templates write them from the dashboard's root, and the mount's prefix is added here."""

import re
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse

# The query parameters by which a page finds the message of the form that redirected to it.
NOTICE_KEYS = ("done", "again")
# Browsers read // and /\ as the start of another site's address.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def address(path: str, /, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return path + (given and ("&" if "?" in path else "?") + given)


def link(request: Request, path: str, /, **query: object) -> str:
    return quote(request.scope.get("root_path", "")) + address(path, **query)


def redirect(request: Request, path: str, /, **query: object) -> RedirectResponse:
    return RedirectResponse(link(request, path, **query), 303)


def local_path(request: Request) -> str:
    path: str = request.scope["path"]
    root: str = request.scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def here(request: Request) -> str:
    query = urlencode({key: value for key, value in request.query_params.items() if key not in NOTICE_KEYS})
    return quote(local_path(request)) + (query and f"?{query}")


def way_back(request: Request) -> str:
    back = request.query_params.get("back", "")
    return back if _OWN_PAGE.fullmatch(back) else "/"
