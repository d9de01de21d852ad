"""Signing in with the one password.

A session is a cookie with an id and an expiry time, signed with a key from the password. Signing out stores the id in
the database, so that every replica refuses a copy of that cookie.
"""

import hashlib
import hmac
import secrets
import time
from collections import deque

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queueworker.dashboard.inputs import control_of, form_of
from queueworker.dashboard.links import here, link, redirect, way_back
from queueworker.dashboard.rendering import error_page, problem, render
from queueworker.errors import QueueWorkerError

COOKIE = "queueworker_session"
SESSION_SECONDS = 12 * 3600
GUESSES_PER_MINUTE = 10
_MOST_FORM_BYTES = 4096
_TURNED_AWAY = "Your session had ended, so nothing was changed. Sign in and do it again."


class Login:
    def __init__(self, password: str) -> None:
        self._password = password.encode()
        # Slow on purpose: whoever sees a cookie can test guesses against its signature.
        self._key = hashlib.scrypt(self._password, salt=b"queueworker dashboard session", n=2**14, r=8, p=1)
        # Wrong guesses are counted for all clients together, since behind a proxy they share one address.
        self._wrong_at: deque[float] = deque(maxlen=GUESSES_PER_MINUTE)

    def routes(self) -> list[Route]:
        return [
            Route("/login", self._form),
            Route("/login", self._sign_in, methods=["POST"]),
            Route("/logout", self._sign_out, methods=["POST"]),
        ]

    def refusal(self, request: Request) -> Response | None:
        """The response for a user who is not signed in, or else None. While the database is down, nobody gets in."""
        state = control_of(request).dashboard_state
        try:
            if (session := self._session(request)) and not state.has_ended(session[0]):
                return None
        except QueueWorkerError as error:
            return error_page(request, error)
        if request.method in ("GET", "HEAD"):
            return redirect(request, "/login", back=here(request))
        return redirect(request, "/login", back=way_back(request), turned_away=1)

    def _session(self, request: Request) -> tuple[str, int] | None:
        """The id and expiry of a cookie that is ours and has not expired."""
        cookie = request.cookies.get(COOKIE, "")
        content = cookie.rpartition(".")[0]
        if not hmac.compare_digest(cookie.encode(), self._signed(content).encode()):
            return None
        expiry, _, session_id = content.partition(".")
        return (session_id, int(expiry)) if session_id and int(expiry) > time.time() else None

    def _signed(self, content: str) -> str:
        return f"{content}.{hmac.digest(self._key, content.encode(), 'sha256').hex()}"

    def _form(self, request: Request) -> Response:
        error = _TURNED_AWAY if "turned_away" in request.query_params else None
        return render(request, "login.html", error=error)

    async def _sign_in(self, request: Request) -> Response:
        given = (await form_of(request, _MOST_FORM_BYTES)).get("password", "").encode()
        if len(self._wrong_at) == GUESSES_PER_MINUTE and time.monotonic() - self._wrong_at[0] < 60:
            return render(request, "login.html", 429, error="Too many wrong passwords. Try again in a minute.")
        if not hmac.compare_digest(given, self._password):
            self._wrong_at.append(time.monotonic())
            return render(request, "login.html", 403, error="That is not the password.")
        response = redirect(request, way_back(request))
        response.set_cookie(
            COOKIE,
            self._signed(f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}"),
            max_age=SESSION_SECONDS,
            path=link(request, "/"),
            httponly=True,
            samesite="lax",  # so that a link in an alert opens signed in
            # Behind a proxy our own scheme is http, but Origin has the one that the browser used.
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    def _sign_out(self, request: Request) -> Response:
        response: Response = redirect(request, "/login")
        try:
            if session := self._session(request):
                control_of(request).dashboard_state.end_session(*session)
        except QueueWorkerError as error:
            message = f"a copy of its cookie would work until it expires, or the password changes: {error}"
            response = problem(request, 500, "Signed out in this browser only", message)
        response.delete_cookie(COOKIE, path=link(request, "/"))
        return response
