"""Reads the parameters and forms of a request. `Control` checks their values."""

import re
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, cast, get_args
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from queueworker.control import Control, Filter
from queueworker.errors import InvalidSetting
from queueworker.storage.people.commands import Action


def control_of(request: Request) -> Control:
    return cast(Control, request.app.state.control)


def text(request: Request, key: str) -> str | None:
    return request.query_params.get(key) or None


def number(request: Request, key: str) -> int | None:
    value = request.path_params.get(key) or text(request, key)
    if value is not None and not re.fullmatch(r"[0-9]{1,19}", value):
        raise InvalidSetting(f"{key} is {value!r:.80}; it must be a whole number")
    return None if value is None else int(value)


def path_id(request: Request) -> int:
    return number(request, "id") or 0


def action_of(request: Request) -> Action:
    if request.path_params["action"] not in get_args(Action):
        raise HTTPException(404)
    return cast(Action, request.path_params["action"])


def filter_of(request: Request) -> Filter:
    given: dict[str, Any] = {key: text(request, key) for key in Filter.__annotations__}
    given["batch_id"] = number(request, "batch_id")
    return cast(Filter, {key: value for key, value in given.items() if value is not None})


async def form_of(request: Request, most_bytes: int) -> dict[str, str]:
    """The form's fields, or none if it exceeds `most_bytes`. Starlette's parser would need python-multipart."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most_bytes:
            return {}
    return dict(parse_qsl(body.decode(errors="replace")))


def pack_ids(ids: Iterable[int]) -> str:
    """Sends the gaps: 1000, 1001, 1005 become "1000.1.4". That keeps a form under the 1 MB that proxies allow."""
    return ".".join(str(later - earlier) for earlier, later in pairwise([0, *sorted(ids)]))


def unpack_ids(packed: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,19}(?:\.[0-9]{1,19})*+", packed):
        raise InvalidSetting("the form names no jobs; choose them on the Jobs page, and confirm the count")
    return list(accumulate(map(int, packed.split("."))))
