"""`queueworker enqueue`"""

from __future__ import annotations

import os
import sys
from contextlib import closing, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from queueworker.cli.base import app_dsn_option, json_option
from queueworker.cli.completion import queue_names
from queueworker.cli.parameters import DURATION, QUEUE, TIME
from queueworker.cli.text import print_json
from queueworker.errors import InvalidArguments, InvalidSetting, NotFound, QueueWorkerError
from queueworker.storage.connections.sources import Dsn

if TYPE_CHECKING:
    from msgspec import Raw

    from queueworker.control import Control
    from queueworker.rules.new_job import Enqueued


def _pairs(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("write KEY=VALUE, such as source=cli")
    return dict(pair.split("=", 1) for pair in pairs) or None


@click.command()
@click.argument("name")
@click.argument("args", default="{}")
@click.option("--app", envvar="QUEUEWORKER_APP", show_envvar=True, help="The app that defines it, like shop.jobs:app.")
@click.option("--queue", type=QUEUE, shell_complete=queue_names, help="[default: the job's own]")
@click.option("--priority", type=click.IntRange(-(10**9), 10**9), metavar="INTEGER", help="Higher runs first.")
@click.option("--delay", type=DURATION, help="Run it after this long.")
@click.option("--run-at", type=TIME, help="Run it at this time, such as 2030-01-31T09:00Z.")
@click.option("--expires", type=DURATION, help="Cancel it if it has not started this long after it was due.")
@click.option("--timeout", type=DURATION, help="Stop a run after this long.  [default: the job's own]")
@click.option("--tries", type=int, help="Most runs in all.  [default: the job's own]")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="For job.meta. May be repeated.")
@click.option("--wait", type=DURATION, help="Wait this long for it to end, and print its result.")
@json_option
@app_dsn_option
def enqueue(
    name: str, args: str, app: str | None, wait: float | None, as_json: bool, dsn: Dsn | None, **options: Any
) -> None:
    """Enqueue a job.

    ARGS is a JSON object such as '{"order_id": 42}', or - to read it from standard input. With an app, the name and
    arguments are checked first, and the job gets its own queue, priority and unique key.
    """
    from queueworker.cli import display

    given = {option: value for option, value in options.items() if value is not None}
    if {"delay", "run_at"} <= given.keys():
        raise InvalidSetting("both --delay and --run-at are given; give one")
    arguments = _parse(sys.stdin.buffer.read() if args == "-" else os.fsencode(args))
    if app:
        with redirect_stdout(sys.stderr):  # keep what the app prints out of the JSON that scripts read
            control, queue, job = _through_app(app, dsn, name, arguments, given)
    else:
        control, queue, job = _by_name(dsn, name, arguments, given)

    answer: dict[str, object] = {"id": job.id, "duplicate": job.duplicate}
    if not as_json:
        added = f"Enqueued job {job.id} in {queue}."
        click.echo(f"Nothing was added: job {job.id} has the same unique key." if job.duplicate else added)
        if not app:
            display.hint("Without --app, the name and arguments are unchecked and the job's own queue is unknown.")
    if wait is not None:
        with display.busy("Waiting for it to end"):
            answer["result"] = _result(control, job.id, wait)
    if as_json:
        print_json(answer)
    elif answer.get("result") is not None:
        print_json(answer["result"])


def _parse(args: bytes) -> dict[str, Raw]:
    import msgspec

    try:
        args.decode()
        return msgspec.json.decode(args, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArguments(
            f"""ARGS cannot be read ({error}); give a JSON object of arguments by name, such as '{{"order_id": 42}}'"""
        ) from None


def _by_name(
    dsn: Dsn | None, name: str, arguments: dict[str, Raw], options: dict[str, Any]
) -> tuple[Control, str, Enqueued]:
    """`Control.enqueue` returns only the id, and this command also has to report a duplicate."""
    from queueworker.control import Control
    from queueworker.control.by_name import job_by_name
    from queueworker.storage.connections.pool import Pool
    from queueworker.storage.producers.enqueue import insert

    job = job_by_name(name, arguments, **options)
    pool = click.get_current_context().with_resource(closing(Pool(dsn, size=1)))
    return Control(pool), job.placement.queue, pool.call(insert, [job])[0]


def _through_app(
    path: str, dsn: Dsn | None, name: str, arguments: dict[str, Raw], options: dict[str, Any]
) -> tuple[Control, str, Enqueued]:
    import difflib

    from queueworker.jobs.arguments import Misfit
    from queueworker.rules.encoding import encode_without_annotations, refusal
    from queueworker.runtime.children.loader import load_app
    from queueworker.storage.connections.pool import override_database

    app = click.get_current_context().with_resource(closing(load_app(path)))
    if dsn:
        click.get_current_context().with_resource(override_database(dsn))
    if not (definition := app.definitions.get(name)):
        like = [known for known in app.definitions if known.endswith(f".{name}")]
        like += difflib.get_close_matches(name, app.definitions, cutoff=0.8)
        advice = f"did you mean {like[0]}?" if like else "for a job of another app, pass that as --app, or --app=''"
        raise NotFound(f"{path} has no job named {name!r:.220}; {advice}")
    try:
        values = definition.arguments.decode(encode_without_annotations(name, dict(arguments)))
    except Misfit as misfit:
        raise refusal(name, str(misfit)) from None
    # Defaults are left to the worker, as they are in a call from Python.
    job = definition.options(**options).enqueue(**{key: values[key] for key in arguments})
    return app.control, options.get("queue", definition.settings.queue), job


def _result(control: Control, job_id: int, timeout: float) -> object:
    try:
        return control.wait(job_id, timeout=timeout)
    except TimeoutError as error:
        raise QueueWorkerError(f"{error}; follow it with `queueworker jobs show {job_id}`") from None
