"""The `queueworker` command. Commands import what they need when they run, so that --help is quick."""

import click

from queueworker.cli.base import Root
from queueworker.cli.completion import completion
from queueworker.cli.dashboard import dashboard
from queueworker.cli.dev import dev
from queueworker.cli.doctor import doctor
from queueworker.cli.enqueue import enqueue
from queueworker.cli.jobs import jobs
from queueworker.cli.migrate import migrate
from queueworker.cli.queues import queues
from queueworker.cli.schedules import schedules
from queueworker.cli.status import status
from queueworker.cli.work import work
from queueworker.cli.workers import workers


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="queueworker")
def main() -> None:
    """Background jobs for Python on PostgreSQL."""


for command in (completion, dashboard, dev, doctor, enqueue, jobs, migrate, queues, schedules, status, work, workers):
    main.add_command(command)
