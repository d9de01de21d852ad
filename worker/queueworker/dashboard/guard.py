"""What every request has to pass, and the headers that every answer gets."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from queueworker.dashboard.links import local_path
from queueworker.dashboard.login import Login
from queueworker.errors import InvalidSetting

Authorize = Callable[[Request], bool | Awaitable[bool]]

_LOCAL_HOSTS = {"localhost", "127.0.0.1", "[::1]"}
_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with no-referrer, browsers would also blank the Origin of our own forms
    "x-content-type-options": "nosniff",
}


class Guard:
    def __init__(
        self, app: ASGIApp, *, login: Login | None, authorize: Authorize | None, read_only: bool, hosts: Collection[str]
    ) -> None:
        self._app, self._login, self._authorize, self._read_only = app, login, authorize, read_only
        self._hosts = _LOCAL_HOSTS | set(hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # no route takes a WebSocket
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        caching = "no-cache" if local_path(request).startswith("/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | {"cache-control": caching})
            await send(message)

        await (await self._refusal(request) or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        path, writes = local_path(request), request.method not in ("GET", "HEAD")
        if path == "/healthz":  # probes come to the pod's address
            return None
        # Against DNS rebinding: a website can point its own name at our address, and would then be the same origin.
        host = _HOST.fullmatch(request.headers.get("host", "").lower())
        if not host or host[1] not in self._hosts:
            return PlainTextResponse("This host name is not allowed; add it with --allowed-host or allowed_hosts.", 400)
        if writes and not _is_same_origin(request):
            return PlainTextResponse("Changes are accepted only from the dashboard's own pages.", 403)
        if self._login:
            if path in ("/login", "/logout") or path.startswith("/static/"):
                return None
            if refusal := await run_in_threadpool(self._login.refusal, request):
                return refusal
        elif not await self._is_authorized(request):
            return PlainTextResponse(
                f"You may not use this dashboard{', so nothing was changed' if writes else ''}.", 403
            )
        if writes and self._read_only:
            return PlainTextResponse("This dashboard is read-only.", 403)
        return None

    async def _is_authorized(self, request: Request) -> bool:
        if self._authorize is None:
            return False
        verdict: object = await run_in_threadpool(self._authorize, request)
        return (await verdict if inspect.isawaitable(verdict) else verdict) is True


def check_hosts(hosts: Collection[str]) -> list[str]:
    names = [host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts)]
    for name in names:
        if not (match := _HOST.fullmatch(name)) or match[2]:
            raise InvalidSetting(f"{name!r:.80} is not a host name; write jobs.example.com, with no scheme, port or *")
    return names


def _is_same_origin(request: Request) -> bool:
    """Pages can forge neither header. Sec-Fetch-Site comes only over HTTPS and to localhost; elsewhere use Origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    return request.headers.get("origin", "").partition("://")[2].lower() == request.headers["host"].lower()
