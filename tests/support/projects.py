"""Apps that a test writes itself, because what matters is what their import does."""

import os
import textwrap
from pathlib import Path

from tests.support.processes import ROOT
from tests.support.sql import Sql
from tests.support.workers import Worker, Workers

WHOLE = "forked from one import"
LIBRARIES = "share only its libraries"

_APP = """
from queueworker import App
from tests.support.ledger import Ledger

def note(event, key=""):
    Ledger.of_this_test().write(event, key)

app = App()
"""


class Project:
    """Its app can call `note(event, key)`, which writes to the ledger."""

    def __init__(self, directory: Path, sql: Sql, workers: Workers) -> None:
        self.directory = directory
        path = os.pathsep.join(map(str, [ROOT, directory, directory / "site-packages"]))
        self.environment = {"PYTHONPATH": path, "HERE": str(directory)}
        self._sql = sql
        self._workers = workers

    def write(self, path: str, source: str) -> None:
        """Libraries go under site-packages/."""
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source))

    def write_app(self, at_import: str, job: str, path: str = "mine.py") -> None:
        body = textwrap.indent(textwrap.dedent(job), "    ")
        self.write(path, f"{_APP}{textwrap.dedent(at_import)}\n@app.job(name='job')\ndef job():\n{body}\n")

    def run(self, processes: int = 2, **flags: object) -> Worker:
        """Run the job once in each of that many processes."""
        __tracebackhide__ = True
        self.ids = [self._sql.enqueue("job") for _ in range(processes)]
        return self._workers.drain("mine:app", env=self.environment, max_jobs=1, **flags)
