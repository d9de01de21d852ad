"""A form acts once, however often it is sent and whichever replica gets it.

Each form carries a random token. The first request with that token makes the change, and stores its answer in the
database. Every request with the token then redirects to `?done=TOKEN`, and that page looks the answer up. The text is
never in the address, so nobody can craft a link that shows a false message.
"""

import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from queueworker.control.notices import Notice
from queueworker.dashboard.inputs import control_of, form_of
from queueworker.dashboard.links import redirect, way_back
from queueworker.errors import DatabaseError, NotFound, QueueWorkerError

# How long a repeated request waits for the first one's answer. Proxies commonly give up after 30 s.
PATIENCE = 25.0
NOTICE_SECONDS = 60
_TOKEN = re.compile(r"[0-9a-f]{32}")
_MOST_BYTES = 2**20


class Answer(msgspec.Struct, frozen=True):
    notice: Notice
    then: str | None = None  # the page to show, if not the one that the form has asked for


Form = Mapping[str, str]
Change = Callable[[Request, Form], Answer]


def new_token() -> str:
    return secrets.token_hex(16)


def form_route(path: str, change: Change) -> Route:
    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(_act_once, change, request, await form_of(request, _MOST_BYTES))

    return Route(path, endpoint, methods=["POST"])


def notice_of(request: Request) -> Notice | None:
    """The message of the form that redirected to this page, if one did."""
    token, is_repeat = request.query_params.get("done", ""), "again" in request.query_params
    if not _TOKEN.fullmatch(token):
        return None
    if not (found := control_of(request).dashboard_state.form_answer(token)):
        unknown = "This form was sent before, and has not reported back. Look before you repeat the change."
        return Notice(unknown, False) if is_repeat else None
    notice, age = msgspec.json.decode(found[0], type=Answer).notice, found[1]
    if is_repeat and age > 5:  # not a double click
        return Notice(f"This form was sent before, so nothing was changed now. Its answer was: {notice.text}", False)
    return notice if age < NOTICE_SECONDS else None


def _act_once(change: Change, request: Request, form: Form) -> Response:
    state = control_of(request).dashboard_state
    token = form["once"] if _TOKEN.fullmatch(form.get("once", "")) else new_token()
    if not state.reserve_form(token):
        return redirect(request, _wait_for_first(request, token) or way_back(request), done=token, again=1)

    def store(answer: Answer) -> None:
        state.answer_form(token, msgspec.json.encode(answer).decode())

    try:
        answer = change(request, form)
    except NotFound as error:
        answer = Answer(Notice(f"Nothing was changed: {error}.", False))
    except QueueWorkerError as error:
        with suppress(DatabaseError):
            store(Answer(Notice(f"That did not work: {error}.", False)))
        raise
    store(answer)
    return redirect(request, answer.then or way_back(request), done=token)


def _wait_for_first(request: Request, token: str) -> str | None:
    """After a double click the browser shows only the second response, which therefore has to tell the outcome."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if found := control_of(request).dashboard_state.form_answer(token):
            return msgspec.json.decode(found[0], type=Answer).then
        time.sleep(0.1)
    return None
