"""Runs the benchmarks in interleaved rounds, and prints a Markdown table for each."""

import json
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import click

from benchmarks import claims, compared, flow, loads, locks, obstacles, realistic, report, tenants, workflows
from benchmarks.stage import OURS, servers

SCENARIOS = {"realistic": (realistic.realistic, realistic.QUEUES)} | compared.SCENARIOS
SCENARIOS["workflows"] = (workflows.workflows, workflows.QUEUES)
SCENARIOS["flow"] = (flow.flow, flow.QUEUES)
SCENARIOS |= {
    measure.__name__: (measure, (OURS,))
    for measure in (
        claims.claims,
        loads.answers,
        loads.conditions,
        loads.shapes,
        loads.features,
        loads.busy,
        loads.footprint,
        locks.producers,
        locks.frozen,
        obstacles.obstacles,
        tenants.limits,
        tenants.fairness,
        workflows.saves,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--rounds", default=3, show_default=True)
@click.option("--ours-only", is_flag=True, help="Leave out the peers.")
@click.option("--postgres-bin", type=Path, help="PostgreSQL's programs.  [default: `pg_config --bindir`]")
@click.option("--save", type=Path, default="build/bench", show_default=True, help="Folder for the figures.")
def main(names: tuple[str, ...], rounds: int, ours_only: bool, postgres_bin: Path | None, save: Path) -> None:
    """Run the named benchmarks, or all."""
    drivers = {queue.driver[0] for name in names or SCENARIOS for queue in SCENARIOS[name][1] if not ours_only}
    for program in [*drivers, "redis-server", *([] if postgres_bin else ["pg_config"])]:
        if not shutil.which(program):
            raise click.ClickException(f"{program} is not on the PATH; docs/performance.md lists what is needed")
    postgres_bin = postgres_bin or Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    everything: report.Samples = {}
    with servers(postgres_bin) as running:
        for name in names or SCENARIOS:
            measure, queues = SCENARIOS[name]
            samples: report.Samples = defaultdict(lambda: defaultdict(list))
            for _ in range(rounds):
                for queue in queues[:1] if ours_only else queues:
                    began = time.monotonic()
                    for figure, value in measure(running, queue).items():
                        samples[figure][queue.name].append(value)
                    click.echo(f"{name}: {queue.name} took {time.monotonic() - began:.0f} s", err=True)
            click.echo(f"\n## {name}\n\n{report.table(samples)}")
            everything |= samples

    save.mkdir(parents=True, exist_ok=True)
    (save / "figures.json").write_text(json.dumps(everything, indent=1))


main()
