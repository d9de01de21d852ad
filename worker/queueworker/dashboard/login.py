"""Signing in with the one password. A session is a signed expiry time, so replicas share no state."""

import hashlib
import hmac
import time
from collections import deque

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queueworker.dashboard.inputs import form_field
from queueworker.dashboard.links import link, redirect, way_back
from queueworker.dashboard.rendering import render

COOKIE = "queueworker_session"
SESSION_SECONDS = 12 * 3600
GUESSES_PER_MINUTE = 10
_MOST_FORM_BYTES = 4096


class Login:
    def __init__(self, password: str) -> None:
        self._password = password.encode()
        # Slow on purpose: whoever sees a cookie can test guesses against its signature.
        self._key = hashlib.scrypt(self._password, salt=b"queueworker dashboard session", n=2**14, r=8, p=1)
        # For all clients together, since behind a proxy they share an address. Open sessions are not affected.
        self._wrong_at: deque[float] = deque(maxlen=GUESSES_PER_MINUTE)

    def routes(self) -> list[Route]:
        return [
            Route("/login", self._form),
            Route("/login", self._sign_in, methods=["POST"]),
            Route("/logout", self._sign_out, methods=["POST"]),
        ]

    def admits(self, request: Request) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        expiry = cookie.partition(".")[0]
        return hmac.compare_digest(cookie.encode(), self._signed(expiry).encode()) and int(expiry) > time.time()

    def _signed(self, expiry: str) -> str:
        return f"{expiry}.{hmac.digest(self._key, expiry.encode(), 'sha256').hex()}"

    async def _form(self, request: Request) -> Response:
        return render(request, "login.html", error=None)

    async def _sign_in(self, request: Request) -> Response:
        given = (await form_field(request, "password", _MOST_FORM_BYTES)).encode()
        if len(self._wrong_at) == GUESSES_PER_MINUTE and time.monotonic() - self._wrong_at[0] < 60:
            return render(request, "login.html", 429, error="Too many wrong passwords. Try again in a minute.")
        if not hmac.compare_digest(given, self._password):
            self._wrong_at.append(time.monotonic())
            return render(request, "login.html", 403, error="That is not the password.")
        response = redirect(request, way_back(request))
        response.set_cookie(
            COOKIE,
            self._signed(str(int(time.time()) + SESSION_SECONDS)),
            max_age=SESSION_SECONDS,
            path=link(request, "/"),
            httponly=True,
            samesite="lax",  # so that a link in an alert opens signed in
            # The browser knows the scheme even if a proxy has ended TLS.
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = redirect(request, "/login")
        response.delete_cookie(COOKIE, path=link(request, "/"))
        return response
