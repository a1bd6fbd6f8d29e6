"""The README and the docs say what the product does."""

import re
from pathlib import Path

import pytest

from stepwell import Limits
from stepwell.cells.fences import find_cells
from support.loopback import chat_server
from support.script import in_new_process

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_WHOLE_EXAMPLES = [
    "README.md",
    "docs/sessions.md",
    "docs/sources.md",
    "docs/state.md",
    "docs/tools.md",
    "docs/large-inputs.md",
    "docs/answers.md",
    "docs/lineage.md",
    "docs/web.md",
    "docs/cells.md",
]


@pytest.mark.parametrize("page", WITH_WHOLE_EXAMPLES)
def test_the_examples_run(page, monkeypatch):
    examples = find_cells((ROOT / page).read_text())
    assert examples
    reply = "```python\nsubmit(sales.groupby('region').revenue.sum().idxmax())\n```"
    with chat_server([reply] * 4) as server:
        monkeypatch.chdir(ROOT)
        monkeypatch.setenv("STEPWELL_MODEL", "openai-chat:scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        in_new_process("import sys\nexec(sys.argv[1])", "\n".join(example.code for example in examples))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert re.search(r"(?m)^python3 .*pytest$", readme)[0] in (ROOT / ".ci" / "run").read_text()


def test_every_limit_is_stated_with_its_default():
    lines = (ROOT / "docs" / "limits.md").read_text().splitlines()
    for name, default in Limits():
        row = next(line for line in lines if line.startswith("| `") and f"`{name}`" in line.split("|")[1])
        assert default in (None, ()) or f"{default:,}" in row.split("|")[2], name
