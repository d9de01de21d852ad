"""Follows a page's examples from top to bottom."""

import ast
import asyncio
import inspect
from collections.abc import Iterable
from typing import Any

from tests.docs.manual import Block
from tests.support.processes import ROOT


class Reader:
    """The Python blocks share one module, `shop.jobs`, whose names are read as attributes."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.unread = list(blocks)
        self.names: dict[str, Any] = {"__name__": "shop.jobs"}

    def __getattr__(self, name: str) -> Any:
        return self.names[name]

    def copy(self) -> str:
        """The next block's text, for a test that runs it from a file or as SQL."""
        return self.unread.pop(0).text

    def run(self, **supplied: object) -> None:
        """Run the next block, with the names that the page leaves to its reader."""
        block = self.unread.pop(0)
        self.names.update(supplied)
        # Padded, so that a traceback shows the page's own lines.
        source = "\n" * block.line + block.text
        result = eval(compile(source, ROOT / block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), self.names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
