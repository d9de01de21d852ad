"""Click types for flag values. They use the same parsers as the options in code."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from queueworker.errors import InvalidSetting
from queueworker.rules.names import check_queue
from queueworker.units import MIB, parse_duration, parse_size


class Parsed(click.ParamType[object]):
    def __init__(self, name: str, parse: Callable[[Any], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except InvalidSetting as error:
            self.fail(str(error), param, ctx)


def _queues(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(check_queue(queue.strip()) for queue in text.split(",") if queue.strip()))


def _memory(text: str) -> int:
    if (size := parse_size(text)) < MIB:
        raise InvalidSetting(f"{text!r} is {size} bytes; add a unit, such as 512Mi")
    return size


def _lease(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise InvalidSetting(f"{text!r} is too short; a lease is at least 1s")
    return seconds


def _age(text: str) -> float:
    # `--older-than 30` probably means days. Read as seconds, it would delete nearly everything.
    if (seconds := parse_duration(text)) and not text.strip()[-1].isalpha():
        raise InvalidSetting(f"{text!r} needs a unit, such as 30d, 12h or 90s")
    return seconds


def _id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        raise InvalidSetting(f"{text!r:.80} is not an id; give a number such as those in `queueworker jobs list`")
    return int(text)


def _text(text: str) -> str:
    if not text:  # an unset shell variable must not widen a bulk change
        raise InvalidSetting("it is empty; give some text, or leave the option out")
    return text


def _time(text: str) -> datetime:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).utcoffset() is not None:
            return time
    raise InvalidSetting(f"{text!r:.80} is not a time with a zone; write 2030-01-31T09:00Z or 2030-01-31T09:00+01:00")


AGE = Parsed("duration", _age)
DURATION = Parsed("duration", parse_duration)
ID = Parsed("id", _id)
LEASE = Parsed("duration", _lease)
MEMORY = Parsed("size", _memory)
QUEUES = Parsed("a,b", _queues)
QUEUE = Parsed("queue", check_queue)
TEXT = Parsed("text", _text)
TIME = Parsed("time", _time)
