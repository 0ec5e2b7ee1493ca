"""The manual: its code runs, its links resolve, and it names the whole API."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import convexreg as cr
from convexreg import plot

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(PAGES[page])], ids=lambda page: page.name
)
def test_page_code_runs(page, tmp_path, monkeypatch):
    """The blocks of a page continue each other, and make their own assertions."""
    monkeypatch.chdir(tmp_path)
    text, namespace = PAGES[page], {"__name__": __name__}
    for block in CODE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), namespace)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", CODE.sub("", PAGES[page]))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_api_page_lists_all_public_names():
    assert set(cr.__all__ + plot.__all__) <= set(re.findall(r"`(\w+)", PAGES[ROOT / "docs" / "api.md"]))
