"""Follows the tutorial or a recipe as its reader would: saves its files, starts its workers and types its commands."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from tests.docs.manual import blocks
from tests.support.processes import Process
from tests.support.waiting import wait_until

# These change nothing, so a reader who was quicker than the worker types them again.
ONLY_LOOKS = re.compile(r"queueworker (jobs (list|show)|schedules$)|cat ")


class Walkthrough:
    """`swaps` replaces what a test cannot take from the page, such as a fixed port."""

    def __init__(self, page: str, folder: Path, shell: Callable[[str], Process], swaps: Mapping[str, str]) -> None:
        self._page = page
        self._shell = shell
        self._swaps = swaps
        for program in self._texts("python"):
            (folder / program.splitlines()[0].removeprefix("# ")).write_text(program)
        self.untyped = self._texts("console")

    def start(self, words: str, until: str = "is taking jobs") -> Process:
        """Start the line of an `sh` block that has these words, and leave it running."""
        [line] = [line for text in self._texts("sh") for line in text.splitlines() if words in line]
        process = self._shell(f"exec {line}")
        process.wait_for_output(until)
        return process

    def type(self) -> None:
        """Type the next `console` block, and compare what each command prints with the page."""
        for entry in re.split(r"^\$ ", self.untyped.pop(0), flags=re.MULTILINE)[1:]:
            command, _, shown = entry.partition("\n")
            if ONLY_LOOKS.match(command):
                wait_until(lambda: reads_as(shown, self._run(command)[1]), f"`{command}` to print:\n{shown}")  # noqa: B023
            else:
                code, output = self._run(command)
                assert reads_as(shown, output), f"`{command}` printed:\n{output}"
                assert (code != 0) == ("Traceback" in output and bool(shown)), f"`{command}` printed:\n{output}"

    def see_in(self, worker: Process) -> None:
        """The page's `text` block is what the worker prints."""
        [shown] = self._texts("text")
        worker.wait_for_output(shown)

    def _run(self, command: str) -> tuple[int, str]:
        process = self._shell(command)
        return process.wait(), process.output

    def _texts(self, language: str) -> list[str]:
        texts = [block.text for block in blocks(self._page, language)]
        for old, new in self._swaps.items():
            texts = [text.replace(old, new) for text in texts]
        return texts


def reads_as(shown: str, output: str) -> bool:
    """Whether the output has the shown lines, in order. `…` stands for anything, and widths and ages may differ."""
    lines = iter(map(_plain, output.splitlines()))
    patterns = (".*".join(map(re.escape, _plain(line).split("…"))) for line in shown.splitlines() if line != "…")
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def _plain(line: str) -> str:
    return re.sub(r"\S+ ago|just now", "lately", " ".join(line.split()))
