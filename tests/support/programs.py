"""A pytest plugin for tests that need a program which pip cannot install: `@pytest.mark.system("pgbouncer")`.

Where the program is absent such a test is deselected and the summary says so. CI passes --require-programs, which
makes that an error.

A test without the marker has only BASIC_PROGRAMS on its PATH. So one that lacks its marker fails on every machine,
and not only on a newcomer's.
"""

import os
import shutil
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

# Add only what every Linux has. All of these are in Debian's essential packages.
BASIC_PROGRAMS = "bash cat cp env false locale mkdir sed seq setpriv sh sleep true".split()  # noqa: SIM905
# Debian puts servers in /usr/sbin, which is not on an ordinary user's PATH. CI empties this to hide them.
SERVER_PATH = os.environ.get("TEST_SERVER_PATH", "/usr/local/sbin:/usr/sbin")
CLUSTER_TESTS = Path(__file__).parents[1] / "cluster"  # tests/cluster/run gives them their programs

LEFT_OUT = pytest.StashKey[Counter[str]]()
BASIC_PATH = pytest.StashKey[str]()

_declared: list[str] = []  # by the test that is running


def find_program(name: str) -> str:
    if name not in _declared:
        pytest.fail(f'This test uses {name}, so it needs @pytest.mark.system("{name}").')
    return str(_which(name))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--require-programs", action="store_true", help="Fail the tests whose system program is absent.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "system(program): needs a program that pip cannot install")
    config.stash[LEFT_OUT] = Counter()
    folder = TemporaryDirectory(prefix="basic-programs-")
    config.add_cleanup(folder.cleanup)
    config.stash[BASIC_PATH] = folder.name
    for name in BASIC_PROGRAMS:
        if program := shutil.which(name):
            Path(folder.name, name).symlink_to(program)


@pytest.hookimpl(trylast=True)  # after -k and -m, so that only the tests that were asked for are counted
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--require-programs"):
        return
    left_out = [item for item in items if _missing_programs(item)]
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)
    config.stash[LEFT_OUT].update(name for item in left_out for name in _missing_programs(item))
    if hasattr(config, "workeroutput"):  # Under xdist only workers collect, and only the controller reports.
        config.workeroutput["left_out"] = dict(config.stash[LEFT_OUT])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Not a fixture, because it must also cover the session's fixtures."""
    _declared[:] = _programs(item)
    with pytest.MonkeyPatch.context() as patch:
        if not _declared and not item.path.is_relative_to(CLUSTER_TESTS):
            patch.setenv("PATH", item.config.stash[BASIC_PATH])
        return (yield)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if missing := _missing_programs(item):
        pytest.fail(f"This test needs {' and '.join(missing)} on the PATH.", pytrace=False)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node) -> None:
    node.config.stash[LEFT_OUT] |= Counter(getattr(node, "workeroutput", {}).get("left_out", {}))


def pytest_terminal_summary(terminalreporter, config: pytest.Config) -> None:
    for name, count in sorted(config.stash[LEFT_OUT].items()):
        terminalreporter.line(f"Not run: {count} of the tests need {name}, which is not installed.", yellow=True)


def _programs(item: pytest.Item) -> list[str]:
    return [name for mark in item.iter_markers("system") for name in mark.args]


def _missing_programs(item: pytest.Item) -> list[str]:
    return [name for name in _programs(item) if _which(name) is None]


def _which(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=SERVER_PATH)
