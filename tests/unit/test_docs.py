"""The docs' generated pages and links."""

import re

import pytest

import write_reference
from support.cluster import ROOT
from support.manual import PAGES


@pytest.mark.parametrize("name", write_reference.PAGES)
def test_a_reference_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == write_reference.PAGES[name](), "Run make reference."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor
