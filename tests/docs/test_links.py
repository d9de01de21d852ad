from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import PAGES, anchors, links
from tests.support.processes import ROOT


def resolves(page, link):
    url = urlsplit(link)
    target = ((ROOT / page).parent / unquote(url.path) if url.path else ROOT / page).resolve()
    return target.exists() and (not url.fragment or url.fragment in anchors(str(target)))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_a_file_and_a_heading_that_exist(page):
    assert [link for link in links(page) if not urlsplit(link).scheme and not resolves(page, link)] == []
