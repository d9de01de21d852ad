"""An ordinary user, with a home outside the checkout and a clone of the project in it."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.processes import ROOT


class User:
    """`nobody` when the tests are run by root, and otherwise whoever runs them."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._become: list[str] = []
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._become = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]

    def take_over(self, folder: Path) -> None:
        if self._become:
            subprocess.run(["chown", "--recursive", "nobody:", folder], check=True)

    def command(self, *words: object) -> list[str]:
        return [*self._become, "env", "--unset=PYTHONPATH", f"HOME={self.home}", *map(str, words)]

    def run(self, *words: object, cwd: Path | None = None, code: int | None = 0) -> subprocess.CompletedProcess[str]:
        __tracebackhide__ = True
        result = subprocess.run(
            self.command(*words), cwd=cwd or self.home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert code in (None, result.returncode), result.stdout
        return result

    def new_venv(self, name: str) -> Path:
        """Return its bin folder. The tests' own interpreter may lie in a home that only root can enter."""
        usable = "import ensurepip, sys; assert sys.version_info >= (3, 11)"
        for python in (Path(sys.executable).resolve(), "/usr/bin/python3"):
            if self.run(python, "-c", usable, code=None).returncode == 0:
                self.run(python, "-m", "venv", name)
                return self.home / name / "bin"
        pytest.fail("An ordinary user can run no Python 3.11 or later that has venv; install python3-venv.")


@pytest.fixture(scope="session")
def user() -> Iterator[User]:
    # Not under pytest's own folder, which is closed to other users.
    with tempfile.TemporaryDirectory(prefix="queueworker-install-") as home:
        user = User(Path(home))
        user.take_over(user.home)
        yield user


@pytest.fixture(scope="session")
def clone(user: User) -> Path:
    """A repository of the files as they are now, so that a change can be tested before it is committed."""
    clone = user.home / "queueworker"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    user.take_over(clone)
    user.run("git", "init", cwd=clone)
    user.run("git", "add", ".", cwd=clone)
    user.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=clone)
    return clone


@pytest.fixture(scope="session")
def wheel(user: User, clone: Path) -> Path:
    user.run(user.new_venv("builder") / "pip", "wheel", "--no-deps", "--wheel-dir=dist", clone)
    [wheel] = (user.home / "dist").iterdir()
    return wheel
