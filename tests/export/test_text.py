"""The report, display in Jupyter, and text that must stay text in every format."""

import ast
import base64
import hashlib
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import nbformat
import pytest
from markdown_it import MarkdownIt

from stepwell import ConfigError, InputError, Message, ScriptedModel, Session, Usage, tool
from stepwell.display.plain_text import plain
from stepwell.export import to_html, write
from stepwell.models import Reply
from support.script import call, cell

MARKUP = "</pre></title><script>alert(1)</script><img src=x onerror=alert(1)>"
HOSTILE = f"coding: utf-7 {MARKUP}\n\n![a](x) [b](y) $c$\n````\n# %%\rbroke = 1\u2028broke = 2\0 \x1b[31m\u202e'''"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert not {tag for tag, _ in self.tags} & {"script", "a", "link", "iframe", "form"}
        assert not any(name.startswith("on") for _, attributes in self.tags for name in attributes)
        assert all(attributes["src"].startswith("data:image/") for tag, attributes in self.tags if tag == "img")
        assert MARKUP in self.text
        assert plain(self.text) == self.text


def priced(text):
    return Reply(Message(role="assistant", text=text), usage=Usage(input_tokens=1000, output_tokens=10, cost=0.25))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    def echo(text: str) -> str:
        return text

    work = """
        import pandas as pd
        display(pd.DataFrame({text: [text, 'second row']}))
        print(echo(text), *range(20_000), sep='\\n')
        globals()[text] = 1
        note(text, text)
        child = spawn('The task of the child.', text=text)
        class Picture:
            def _repr_png_(self):
                return b'\\x89PNG\\r\\n\\x1a\\n'
        Picture()
    """
    replies = [cell("lost = 1\nraise ValueError(text)", "skipped = 1"), f"{HOSTILE}\n````\n{cell(work)}"]
    replies += [cell("inner = 1\nsubmit(text)"), cell("submit(pd.DataFrame({'total': [426]}))"), HOSTILE]
    store = tmp_path_factory.mktemp("store")
    with Session(ScriptedModel(map(priced, replies)), store=store, tools=[echo], variables={"text": HOSTILE}) as s:
        return SimpleNamespace(result=s.ask(HOSTILE), guess=s.ask("And next year?"), transcript=s.transcript())


def test_the_report_tells_the_whole_path_in_bounded_space(hostile):
    html = to_html(hostile.transcript)
    page = Page(html)
    told = ["And next year?", "failed and undone", "ValueError", "skipped = 1", "Call of echo", "lines left out"]
    told += ["19999", "Sub-session · The task of the child.", "inner\n= 1", "5,050 tokens", "$1.25"]
    assert [words for words in told if words not in page.text] == []
    assert page.text.count("Answer · not computed") == 1
    assert "<td>second row</td>" in html
    assert '<td class="sw-number">426</td>' in html
    assert '<span class="k">raise</span>' in html
    assert html.count("<img ") == 1
    assert len(html) < 40_000


def test_the_report_is_inert_and_its_policy_admits_only_its_own_style(hostile):
    html = to_html(hostile.transcript)
    page = Page(html)
    page.assert_inert()
    policy = next(attributes["content"] for _, attributes in page.tags if "http-equiv" in attributes)
    style = html.partition("<style>")[2].partition("</style>")[0]
    mark = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; img-src data:; style-src 'sha256-{mark}';")


def test_cells_and_results_display_richly_and_inertly(hostile):
    for shown in (hostile.result, hostile.guess, *hostile.result.cells[:2]):
        Page(shown._repr_html_()).assert_inert()
    assert "<td>second row</td>" in hostile.result.cells[1]._repr_html_()
    assert "undone" in hostile.result.cells[0]._repr_html_()
    assert "not computed" in hostile.guess._repr_html_()
    assert "not computed" not in hostile.result._repr_html_()


def test_no_text_breaks_out_of_a_comment(hostile, tmp_path):
    data = write(hostile.transcript, tmp_path / "out.py")[0].read_bytes()
    assert "broke" not in {node.id for node in ast.walk(ast.parse(data)) if isinstance(node, ast.Name)}
    assert plain(data.decode()) == data.decode()
    assert "# | broke = 2" in data.decode()
    assert data.count(b"\n# %%") == 3
    assert b"not computed" in data


def test_no_text_becomes_markup_in_a_notebook(hostile, tmp_path):
    book = nbformat.read(write(hostile.transcript, tmp_path / "out.ipynb")[0], as_version=4)
    nbformat.validate(book)
    html = [MarkdownIt().render(part.source) for part in book.cells if part.cell_type == "markdown"]
    html += [out.get("data", {}).get("text/html", "") for part in book.cells for out in part.get("outputs", ())]
    Page("".join(html)).assert_inert()


def test_a_pause_that_went_on_and_native_calls_are_reported(new_session):
    @tool(approval=True)
    def look_up(key: str) -> str:
        return "found it"

    s = new_session([call("look_up", key="k"), "Done."], mode="tools", tools=[look_up], approve=lambda call: "pause")
    assert s.ask("Go.").status == "paused"
    assert "No answer: paused" in to_html(s.transcript())
    s.proceed(approve="approve")
    text = Page(to_html(s.transcript())).text
    assert ("found it" in text, text.count("Done."), "No answer" in text, "not computed" in text) == (1, 1, 0, 0)


def test_the_format_follows_the_suffix_unless_it_is_named(hostile, tmp_path):
    assert write(hostile.transcript, tmp_path / "new/r.HTML")[0].read_text().startswith("<!doctype html>")
    assert write(hostile.transcript, tmp_path / "r.txt", "script")[0].read_text().startswith("# Exported")
    with pytest.raises(ConfigError, match=r"end it in \.ipynb"):
        write(hostile.transcript, tmp_path / "r.pdf")
    with pytest.raises(ConfigError, match="no format 'pdf'"):
        write(hostile.transcript, tmp_path / "r.html", "pdf")
    with pytest.raises(InputError, match="is a folder"):
        write(hostile.transcript, tmp_path, "html")
    with pytest.raises(InputError, match="cannot write"):
        write(hostile.transcript, tmp_path / "r.txt/r.html")


def test_an_export_does_not_replace_an_input(new_session, tmp_path):
    (given := tmp_path / "page.html").write_text("mine")
    with pytest.raises(InputError, match="is an input"):
        write(new_session(files=[given]).transcript(), given)
    assert given.read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("a\x1b[1;31mb\x1b[0m\x9b2J\tc\r\n", "ab\tc\n"),
        ("\x1b]8;;target\x1b\\link\x1b]52;c;QQ==\x07\x1bPq\x1b\\\x1b(B", "link"),
        ("\x1b]never closed\nkept", "]never closed\nkept"),
        ("\x1b\x1b[0m[31m", "[31m"),
        ("é 日本 👩‍💻\u202e\x00\x7f\ud800", "é 日本 👩‍💻\ufffd"),
    ],
)
def test_plain_leaves_only_text(text, left):
    assert plain(text) == left


def test_importing_plain_loads_no_library():
    code = "import sys, stepwell.display.plain_text; print({'pydantic', 'jinja2', 'duckdb'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
