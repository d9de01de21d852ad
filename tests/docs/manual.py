"""The project's Markdown pages, as code blocks, code spans, links and anchors."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tests.support.processes import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md", "tests/*/*.md")
    for path in ROOT.glob(pattern)
)
WALKTHROUGHS = ["docs/tutorial.md", *(page for page in PAGES if page.startswith("docs/recipes/"))]


@dataclass(frozen=True)
class Block:
    page: str
    section: str
    line: int
    language: str
    text: str

    def __repr__(self) -> str:
        return f"{self.page}:{self.line}"


def blocks(page: str, *languages: str) -> list[Block]:
    """A block's section is the nearest heading above it of level 1 or 2."""
    found, section, tokens = [], "", _tokens(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.tag in ("h1", "h2"):
            section = tokens[index + 1].content
        elif token.type in ("fence", "code_block"):
            found.append(Block(page, section, token.map[0] + 1, token.info, token.content))
    return [block for block in found if not languages or block.language in languages]


def code_spans(page: str) -> list[str]:
    return [token.content for token in _inline_tokens(page) if token.type == "code_inline"]


def links(page: str) -> list[str]:
    return [str(url) for token in _inline_tokens(page) if (url := token.attrGet("href") or token.attrGet("src"))]


def anchors(page: str) -> set[str]:
    """As GitHub makes them."""
    tokens = _tokens(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def _tokens(page: str) -> list[Token]:
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def _inline_tokens(page: str) -> list[Token]:
    return [child for token in _tokens(page) for child in token.children or []]
