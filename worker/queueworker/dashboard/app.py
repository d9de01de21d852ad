"""Puts the routes together behind the guard."""

from collections.abc import Collection
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from queueworker.control import Control
from queueworker.dashboard import actions, pages
from queueworker.dashboard.guard import Authorize, Guard, check_hosts
from queueworker.dashboard.login import Login
from queueworker.dashboard.rendering import error_page
from queueworker.errors import InvalidSetting, QueueWorkerError


def create_dashboard(
    control: Control,
    *,
    password: str | None = None,
    authorize: Authorize | None = None,
    read_only: bool = False,
    allowed_hosts: Collection[str] = (),
) -> Starlette:
    """The dashboard as an ASGI app, to mount under any prefix of a Starlette or FastAPI app.

    Give either a `password`, or `authorize`, a plain or async function that returns True for a request that may
    pass. `allowed_hosts` are the names that it answers to besides localhost.
    """
    # There is no default: a proxy on the same machine makes every request look local.
    if bool(password) == bool(authorize):
        raise InvalidSetting("say who may use the dashboard, with either password=... or authorize=...")
    login = Login(password) if password else None
    hosts = check_hosts(allowed_hosts)
    app = Starlette(
        routes=[
            *pages.ROUTES,
            *actions.ROUTES,
            *(login.routes() if login else []),
            Route("/healthz", _healthz),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Guard, login=login, authorize=authorize, read_only=read_only, hosts=hosts)],
        exception_handlers={QueueWorkerError: error_page, HTTPException: error_page},
    )
    app.state.control, app.state.read_only, app.state.has_login = control, read_only, login is not None
    return app


async def _healthz(request: Request) -> Response:
    """Leaves the database out, because the dashboard has to stay reachable to say that it is down."""
    return PlainTextResponse("ok\n")
