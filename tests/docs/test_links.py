import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import PAGES, anchors, links
from tests.support.processes import ROOT

SOURCES = ("worker", "operator", "charts", "crds", "benchmarks", "examples", "tests", ".ci")
MENTION = re.compile(rb"(?<![\w./-])docs/[\w/-]+\.md(?:#[\w-]+)?")


def target(page, link):
    path = unquote(urlsplit(link).path)
    return ((ROOT / page).parent / path if path else ROOT / page).resolve()


def resolves(page, link):
    file, anchor = target(page, link), urlsplit(link).fragment
    return file.exists() and (not anchor or anchor in anchors(str(file)))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_a_file_and_a_heading_that_exist(page):
    assert [link for link in links(page) if not urlsplit(link).scheme and not resolves(page, link)] == []


def test_the_pages_and_headings_that_errors_alerts_and_comments_name_exist():
    paths = [*ROOT.iterdir(), *(path for folder in SOURCES for path in (ROOT / folder).rglob("*"))]
    mentions = {
        (str(path.relative_to(ROOT)), mention.decode())
        for path in paths
        if path.is_file() and path.suffix != ".pyc"
        for mention in MENTION.findall(path.read_bytes())
    }

    assert any("#" in mention for _, mention in mentions)
    assert sorted((file, mention) for file, mention in mentions if not resolves("README.md", mention)) == []


def test_the_index_lists_every_page():
    listed = {target("docs/README.md", link) for link in ["", *links("docs/README.md")]}

    assert [page for page in PAGES if page.startswith("docs/") and (ROOT / page).resolve() not in listed] == []
