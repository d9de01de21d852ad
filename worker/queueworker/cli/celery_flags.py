"""When a user gives a flag of `celery worker`, the error says what to write instead."""

import click

_NOT_NEEDED = "leave it out: workers talk only to PostgreSQL"
_NO_BEAT = "give @app.job cron= or every=; every worker keeps the schedules"
_FOREGROUND = "leave it out: a worker stays in the foreground, and logs to standard error"

_OURS = {
    ("-A", "--app"): "the app is an argument, as in `queueworker work shop.jobs:app`",
    ("-c",): "write --concurrency",
    ("-Q",): "write --queues",
    ("-X", "--exclude-queues"): "name the queues that you do want with --queues",
    ("-P", "--pool"): (
        "--concurrency is the number of processes; to run many jobs in each, "
        "add --threads for plain jobs or --async-concurrency for async ones"
    ),
    ("-l", "--loglevel"): "write --log-level",
    ("--max-tasks-per-child",): "write --max-jobs",
    ("--max-memory-per-child",): "write --recycle-memory, with a size such as 300Mi",
    ("--time-limit", "--soft-time-limit"): "give timeout= to App(…) or @app.job",
    ("-b", "--broker", "--result-backend"): "one PostgreSQL holds the jobs and their results; write --dsn",
    ("-B", "--beat", "-s", "--schedule", "--scheduler"): _NO_BEAT,
    ("-I", "--include"): "import the modules with jobs in the one that defines the app",
    ("--autoscale",): "the operator scales pods; set spec.autoscaling",
    ("-O", "--prefetch-multiplier", "--disable-prefetch"): "leave it out: only quick jobs are prefetched",
    ("-n", "--hostname"): "leave it out: a worker names itself",
    ("-E", "--task-events", "--without-gossip", "--without-mingle", "--without-heartbeat"): _NOT_NEEDED,
    ("-D", "--detach", "--pidfile", "-f", "--logfile"): _FOREGROUND,
}


class AnswersCelerysFlags(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            for flags, ours in _OURS.items():
                if error.option_name in flags:
                    raise click.UsageError(f"{error.option_name} is Celery's flag. Here, {ours}", ctx) from None
            raise
