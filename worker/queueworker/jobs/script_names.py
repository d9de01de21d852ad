"""The names of jobs that are defined in the script that Python was started with.

A job is named after its module, and a script's module is called `__main__`. A worker imports shop/jobs.py as
`shop.jobs` or as `jobs`, depending on where it is started, and the files cannot always tell which. So the script makes
a guess, and lets the running workers correct it.
"""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from time import monotonic
from typing import TypeVar

from msgspec.structs import replace

from queueworker.rules.new_job import NewJob

Job = TypeVar("Job", bound=NewJob)

_ASK_AGAIN_AFTER = 1.0  # seconds, while no worker knows the job


def possible_names(function: Callable[..., object]) -> list[str]:
    """The job names that a worker may give the function, the likeliest first. Outside a script there is only one."""
    is_script = function.__module__ in ("__main__", "__mp_main__")  # multiprocessing's children use the second
    modules = _script_modules() if is_script else [function.__module__]
    return [f"{module}.{function.__name__}" for module in modules]


def _script_modules() -> list[str]:
    main = sys.modules["__main__"]
    if not (file := getattr(main, "__file__", None)):
        return ["__main__"]
    script = Path(os.path.normpath(Path(file).absolute()))
    roots = [script.parent, *(folder.parent for folder in _importable_folders(script))]
    by_root = {root: ".".join(script.relative_to(root).with_suffix("").parts) for root in roots}
    guess = main.__spec__.name if main.__spec__ else by_root[_likeliest_root(script, roots)]
    return list(dict.fromkeys([guess, *reversed(by_root.values())]))


def _importable_folders(script: Path) -> list[Path]:
    """The folders around the script that could be packages, from the inside out."""
    return list(takewhile(lambda folder: folder.name.isidentifier(), script.parents))


def _likeliest_root(script: Path, roots: Sequence[Path]) -> Path:
    """The folder that a worker most likely imports the script from. `roots` are the candidates, innermost first."""
    here = Path.cwd()
    if script.parent == here:  # then the worker is probably started here too
        return here
    outside_packages = [root for root in roots if not (root / "__init__.py").exists()] or [roots[-1]]
    import_path = [Path(entry).resolve() for entry in sys.path]
    with suppress(ValueError):
        import_path.remove(script.resolve().parent)  # Python adds it for every script, so it is no evidence
    # A relative path, as in `python shop/jobs.py`, suggests that this is the project's folder. A full path does not.
    started_from = None if Path(sys.argv[0]).is_absolute() else here
    for root in outside_packages:
        if root.resolve() in import_path or root == started_from or root.name == "src":
            return root
    return outside_packages[0]


class ScriptNames:
    """Gives a script's jobs the names that workers know them by."""

    def __init__(self) -> None:
        self._unconfirmed: dict[str, Sequence[str]] = {}  # from each guessed name to all possible ones
        self._corrected: dict[str, str] = {}
        self._asked_at = float("-inf")

    def __bool__(self) -> bool:
        return bool(self._unconfirmed or self._corrected)

    def add(self, possible: Sequence[str]) -> None:
        if len(possible) > 1:
            self._unconfirmed[possible[0]] = possible
            self._asked_at = float("-inf")

    def to_ask_about(self) -> list[str]:
        if monotonic() - self._asked_at < _ASK_AGAIN_AFTER:
            return []
        return [name for possible in list(self._unconfirmed.values()) for name in possible]

    def learn(self, known_to_workers: Collection[str]) -> None:
        for guess, possible in list(self._unconfirmed.items()):
            if known := next((name for name in possible if name in known_to_workers), None):
                if known != guess:
                    self._corrected[guess] = known
                self._unconfirmed.pop(guess, None)
        self._asked_at = monotonic()

    def correct(self, job: Job) -> Job:
        name = self._corrected.get(job.placement.name)
        return replace(job, placement=replace(job.placement, name=name)) if name else job
