"""Other releases of the package, each in a folder that goes first on a process's import path."""

import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import queueworker

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# Made with: git archive 62a1458 worker/queueworker | gzip -9n > tests/upgrades/version_1.tar.gz
VERSION_1 = HERE / "version_1.tar.gz"


@dataclass(frozen=True)
class Release:
    name: str
    folder: Path

    def env(self, dsn: str) -> dict[str, str]:
        import_path = os.pathsep.join([str(self.folder), str(ROOT)])
        return {"PYTHONPATH": import_path, "QUEUEWORKER_DSN": dsn, "TEST_RELEASE": self.name}

    def run(self, dsn: str, *arguments: str) -> str:
        """Run Python with this release's package, and return what it printed."""
        done = subprocess.run(
            [sys.executable, *arguments], env=os.environ | self.env(dsn), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def migrate(self, dsn: str, *flags: str) -> str:
        return self.run(dsn, "-m", "queueworker", "migrate", *flags)


THIS = Release("this", Path(queueworker.__file__).parents[1])


def version_1(folder: Path) -> Release:
    with tarfile.open(VERSION_1) as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return Release("version 1", folder / "worker")


def with_changed_routine(folder: Path) -> Release:
    """This release, but its claim has one more parameter, with a default."""
    shutil.copytree(THIS.folder / "queueworker", folder / "queueworker")
    last = "OUT status json, OUT jobs text, OUT names text, OUT arguments text"
    _replace(folder, "routines/17_claim.sql", last, f"{last}, p_mark text DEFAULT 'next'")
    return Release("next", folder)


def with_next_schema(folder: Path) -> Release:
    """As above, and a migration adds a column that its claims write, and builds an index concurrently."""
    release = with_changed_routine(folder)
    migrations = folder / "queueworker/storage/schema/migrations"
    version = max(int(each.name) for each in migrations.iterdir())
    added = migrations / f"{version + 1:04}"
    added.mkdir()
    (added / "1_column.sql").write_text("ALTER TABLE queueworker.job ADD mark text;\n")
    (added / "2_index.sql").write_text("CREATE INDEX CONCURRENTLY job_created ON queueworker.job (created_at);\n")
    (added / "3_column.sql").write_text("ALTER TABLE queueworker.finished_job ADD mark text;\n")
    _replace(folder, "sources.py", "\nVERSION = ", f"\nOLDEST_CODE[{version + 1}] = {version}\nVERSION = ")
    _replace(folder, "routines/17_claim.sql", "SET claim_id = p_claim,", "SET claim_id = p_claim, mark = 'next',")
    return release


def _replace(folder: Path, name: str, old: str, new: str) -> None:
    file = folder / "queueworker/storage/schema" / name
    assert file.read_text().count(old) == 1, f"{name} no longer has {old!r} exactly once"
    file.write_text(file.read_text().replace(old, new))
