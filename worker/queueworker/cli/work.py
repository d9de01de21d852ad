"""`queueworker work`"""

import os
import sys
from typing import Any, NoReturn

import click

from queueworker import logs
from queueworker.cli.base import Decorator, app_dsn_option, stacked
from queueworker.cli.celery_flags import AnswersCelerysFlags
from queueworker.cli.parameters import DURATION, LEASE, MEMORY, QUEUES
from queueworker.errors import QueueWorkerError
from queueworker.runtime import stderr
from queueworker.runtime.settings import Settings
from queueworker.units import format_duration


def _option(flag: str, help: str = "", **attributes: Any) -> Decorator:
    """A flag whose environment variable and default follow from its name."""
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    default = attributes.pop("default", getattr(Settings, name, None))
    if attributes.get("type") in (DURATION, LEASE):
        default = format_duration(default)
    envvar = f"QUEUEWORKER_{name.upper()}"
    return click.option(flag, envvar=envvar, default=default, show_default=True, help=help, **attributes)


def _only_on_linux(ctx: click.Context, _: click.Parameter, app: str) -> str:
    """Checked with the arguments, before a command imports anything that other systems lack."""
    if sys.platform != "linux" and not ctx.resilient_parsing:
        raise QueueWorkerError(
            f"a worker runs only on Linux, and this is {sys.platform}; start it in a container or under WSL. "
            "Enqueueing and the commands that run no jobs work here"
        )
    return app


worker_options = stacked(
    click.argument("app", envvar="QUEUEWORKER_APP", callback=_only_on_linux),
    _option(
        "--queues",
        "Queues to take jobs from.  [default: `default` and every queue of the app]",
        type=QUEUES,
        default="",
    ),
    _option("--strict-order", "Take from a queue only when those before it are empty.", is_flag=True),
    _option("--concurrency", "Job processes.", type=click.IntRange(1, 256)),
    _option("--async-concurrency", "Async jobs that share one process's event loop.", type=click.IntRange(1, 1000)),
    _option("--threads", "Plain jobs that share one process, each in a thread.", type=click.IntRange(1, 1000)),
    _option("--max-jobs", "Replace a job process after this many jobs; 0 for never.", type=click.IntRange(0)),
    _option("--max-time", "Replace a job process after this long; 0 for never.", type=DURATION),
    _option("--memory", "Memory for the whole worker.  [default: the container's limit]", type=MEMORY),
    _option(
        "--recycle-memory", "Replace a process that is this big between jobs.  [default: 75% of its share]", type=MEMORY
    ),
    _option("--memory-guard/--no-memory-guard", "Stop a runaway job just before the memory limit."),
    _option("--lease", "How long a silent worker keeps its jobs.", type=LEASE),
    _option("--shutdown-timeout", "How long running jobs may take to finish after SIGTERM.", type=DURATION),
    _option("--keep-succeeded", "How long succeeded jobs are kept; 0 keeps none.", type=DURATION),
    _option("--metrics-port", "Serve /metrics, /healthz and /readyz on this port.", type=click.IntRange(1, 65535)),
    _option("--migrate/--no-migrate", "Create or upgrade the schema at start."),
    _option("--stop-when-empty", "Exit when no job is due.", is_flag=True),
    _option(
        "--log-level",
        "`debug` adds a line for each success.",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
    ),
    _option(
        "--log-format",
        "`auto` is text on a terminal, else JSON.",
        type=click.Choice(["auto", "text", "json"]),
        default="auto",
    ),
    # The operator sets these, in the environment. It is --pool-name because Celery users would misread --pool.
    *(_option(flag, hidden=True) for flag in ("--pod-name", "--pod-uid", "--revision", "--flight-record")),
    _option("--halt-on-failures/--no-halt-on-failures", hidden=True),
    click.option("--pool-name", "pool", envvar="QUEUEWORKER_POOL", hidden=True),
)


def run_worker(log_level: str, log_format: logs.LogFormat, **settings: Any) -> bool:
    """Returns whether the worker was asked to restart."""
    from queueworker.runtime.supervisor.main import work

    stderr.never_wait()
    logs.configure(log_level, log_format)
    return work(Settings(**settings))


def start_over() -> NoReturn:
    """Restart by exec. If the process exited, Kubernetes would count a restart and delay the next one."""
    sys.stdout.flush()
    stderr.drain()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


@click.command(
    cls=AnswersCelerysFlags,
    epilog="Each option can also be set in the environment: --max-jobs is QUEUEWORKER_MAX_JOBS.",
)
@app_dsn_option
@worker_options
def work(**options: Any) -> None:
    """Run the jobs of APP, which is written like shop.jobs:app."""
    if run_worker(**options):
        start_over()
