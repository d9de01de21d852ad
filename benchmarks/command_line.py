"""Times commands, start-up included, on the jobs of benchmarks.dashboard.

python -m benchmarks.command_line
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.dashboard import fill
from queueworker.embedded import EmbeddedPostgres

# Those that change many jobs come last.
COMMANDS = [
    "--help",
    "status",
    "jobs list",
    "jobs show 19",
    "jobs retry 19",
    "enqueue shop.job_1",
    "workers list",
    "schedules",
    "doctor",
    "jobs list --search nothing",
    "jobs list --search nothing --state failed",
    "jobs list --search nothing --timeout 1m",
    "jobs retry --state failed --queue reports --yes",
    "jobs cancel --queue mail --dry-run",
    "jobs cancel --queue mail --yes",
]


def measure(dsn: str) -> None:
    print("| Command | Seconds | Exit code | Last line |\n| --- | --- | --- | --- |")
    for command in COMMANDS:
        started = time.perf_counter()
        ran = subprocess.run(
            [sys.executable, "-m", "queueworker", *command.split()],
            env={"QUEUEWORKER_DSN": dsn},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        last_line = ran.stdout.strip().rpartition("\n")[2]
        print(f"| `{command}` | {time.perf_counter() - started:.2f} | {ran.returncode} | {last_line} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, EmbeddedPostgres(Path(folder)) as postgres:
        fill(postgres.dsn)
        measure(postgres.dsn)
