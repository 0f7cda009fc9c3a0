"""The manual's Python blocks run, page by page, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    import kernelabstractions as ka

    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page)), "utf-8")
    monkeypatch.chdir(tmp_path)
    if page.parent.name == "backends" and page.stem not in ka.backends():
        pytest.skip(f"the {page.stem} backend does not work here")
    for framework in re.findall(r"^import (torch|jax)$", script.read_text("utf-8"), re.MULTILINE):
        pytest.importorskip(framework)
    runpy.run_path(str(script), run_name="__main__")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
