"""The report as a reader meets it: answers first, marks, sources, and a choice of turns."""

import re
import runpy
import shutil
from types import SimpleNamespace

import nbformat
import pytest

from stepwell import ConfigError, Limits, ScriptedModel, Session
from stepwell.export import to_html, write
from support.loopback import chat_server
from support.pages import ATTACKS, ParsedPage
from support.script import cell

TURNS = {
    "Which region leads?": [
        cell("sales.nope"),
        cell("by = sales.groupby('region').n.sum()\nprint(by)\ndisplay({'text/html': '<b>Styled</b>'}, raw=True)"),
        "## West\n\n**West** has 300, which is 77 more than planned.",
    ],
    "What is the secret total?": [cell("total = int(sales.n.sum())\nsubmit(total)")],
    "Leave out the refunds.": [cell("sales = sales[sales.n > 0]\ntotal = int(sales.n.sum())\nsubmit(total)")],
    "And the mean?": [cell("submit({'mean': total / 3})")],
    "No, divide by the rows.": [cell("result = total / len(sales)\nsubmit(result)")],
    "The largest?": [cell("result = top = int(sales.n.max())\nsubmit(top)")],
    "In the East?": [cell("top = int(sales.n[sales.region == 'East'].max())\nsubmit(top)")],
}


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    (folder / "sales.csv").write_text("region,n\nWest,300\nEast,100\nEast,-50\n")
    model = ScriptedModel([reply for replies in TURNS.values() for reply in replies])
    with Session(model, store=folder / "store", data=[folder / "sales.csv"]) as s:
        return SimpleNamespace(
            results=[s.ask(question) for question in TURNS], transcript=s.transcript(), folder=folder
        )


def unfolded(html):
    return re.sub(r"<details.*?</details>", "", html.partition("<main>")[2], flags=re.DOTALL)


def test_answers_charts_and_sources_are_in_view_and_the_working_is_folded(analysis):
    html = to_html(analysis.transcript, title="Sales <b>")
    seen = unfolded(html)
    assert "<h1>Sales &lt;b&gt;</h1>" in seen and "<details open" not in html
    assert "<h2>West</h2>" in seen and "<strong>West</strong> has 300, which is <mark>77</mark>" in seen
    assert "<b>Styled</b>" in seen and html.count("<b>Styled</b>") == 1 and ">133.333333<" in seen
    assert "AttributeError" in html and "AttributeError" not in seen and "tokens" not in seen.partition("<footer>")[0]
    assert re.search(r"<td>sales.csv</td>.*\d{4}, \d\d:\d\d UTC", seen) and str(analysis.folder) not in html
    assert "<mark>77</mark>" in analysis.results[0]._repr_html_()


def test_corrected_and_stale_answers_are_marked(analysis):
    text = ParsedPage(to_html(analysis.transcript)).text
    labels = re.findall(r"^Answer(.*)", text, re.MULTILINE)
    assert labels == [" · not computed · stale", " · corrected · stale", "", " · corrected", "", " · revised", ""]
    assert "Question 3 corrects this answer." in text and "Question 5 corrects" in text


def test_a_choice_of_turns_with_no_code_holds_nothing_else(analysis):
    html = to_html(analysis.transcript, turns=[4], code=False)
    assert "And the mean?" in html and "A later question, which is left out here, corrects" in html
    assert not re.search(r"secret|region|refunds|divide|submit|Styled|<details", html)
    for wrong in ({"turns": [8]}, {"turns": []}, {"turns": [1], "why": "total"}):
        with pytest.raises(ConfigError):
            to_html(analysis.transcript, **wrong)


@pytest.mark.parametrize("choice", [{"turns": [5]}, {"why": "total"}])
def test_a_cut_program_holds_what_it_needs_and_runs(analysis, choice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pandas.set_option", lambda *_: None)
    (script, *_) = write(analysis.transcript, tmp_path / "cut.py", **choice)
    assert not re.search("groupby|mean|secret", script.read_text())
    assert runpy.run_path(script)["total"] == 400


def test_a_report_cut_to_the_latest_answer_has_only_its_question(analysis):
    html = to_html(analysis.transcript, why=True)
    assert re.findall("<h2>(.*[?.])</h2>", html) == ["In the East?"] and "groupby" not in html.partition("<main>")[2]


def test_a_notebook_keeps_markdown_rich_outputs_and_marks(analysis, tmp_path):
    book = nbformat.read(write(analysis.transcript, tmp_path / "out.ipynb")[0], as_version=4)
    text = "\n".join(part.source for part in book.cells if part.cell_type == "markdown")
    assert "## West\n\n**West** has 300" in text and "computed or showed 77" in text and "**Corrected**" in text
    assert any(
        "<b>Styled</b>" in out.get("data", {}).get("text/html", "")
        for it in book.cells
        for out in it.get("outputs", ())
    )


@pytest.mark.slow
def test_in_a_browser_charts_are_drawn_and_nothing_is_requested(new_session, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    for package in ("plotly", "altair", "vl_convert"):
        pytest.importorskip(package)
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with chat_server([]) as listener, playwright.sync_playwright() as driver:
        markup = "\n\n".join(ATTACKS).replace('"x"', f'"{listener.url}"') + f"\n\n![a]({listener.url})"
        s = new_session([markup], variables={"url": listener.url, "markup": markup})
        drawn = s.run(
            "import altair as alt, plotly.graph_objects as go\n"
            "layout = {'images': [{'source': url}], 'title': f'<a href=\"{url}\">link</a>'}\n"
            "go.Figure(go.Bar(y=[1, 2, 3]), layout).show()\n"
            "display(alt.Chart(alt.Data(values=[{'n': 1}, {'n': 2}])).mark_bar().encode(x='n:O', y='n:Q'))\n"
            "display(alt.Chart(url).mark_bar())\n"
            "for kind in ('text/html', 'text/markdown', 'image/svg+xml'):\n"
            "    display({kind: markup}, raw=True)"
        )
        assert drawn.ok
        s.ask(markup)
        page = driver.chromium.launch(executable_path=chromium).new_page()
        requested, dialogs = [], []
        page.on("requestfinished", lambda request: requested.append(request.url))
        page.on("dialog", dialogs.append)
        (path,) = write(s.transcript(), tmp_path / "report.html")
        page.goto(path.as_uri())
        plotly, vega, remote = (page.frame_locator("iframe").nth(number) for number in range(3))
        playwright.expect(plotly.locator(".bars .point")).to_have_count(3, timeout=60_000)
        playwright.expect(vega.locator(".mark-rect path")).to_have_count(2, timeout=60_000)
        playwright.expect(remote.locator("#message")).to_contain_text("may load nothing", timeout=60_000)
        plotly.locator(".gtitle a").dispatch_event("click")
        page.wait_for_timeout(500)
        assert (requested, dialogs, len(page.context.pages)) == ([path.as_uri()], [], 1)
        assert not listener.received


@pytest.mark.slow
def test_a_submitted_frame_has_short_figures_or_the_format_that_a_cell_set(new_session):
    thirds = "submit(pd.DataFrame({'third': [n / 3 for n in range(4000, 4000 + rows)]}))"
    s = new_session([cell(f"rows = 100\n{thirds}"), cell(f"rows = 2\n{thirds}")])
    html = s.ask("Thirds?")._repr_html_()
    assert ">1333.333333<" in html and html.partition("<details>")[0].count('<td class="sw-number">') == 100
    s.run("pd.options.display.float_format = '{:,.1f}'.format")
    assert '<tr><td class="sw-number">1,333.3</td></tr>' in s.ask("Two of them?")._repr_html_()


@pytest.mark.slow
def test_an_answer_that_not_all_attempts_gave_is_marked(new_session):
    s = new_session([cell(f"submit(6 {sign} 7)") for sign in "*+*"], limits=Limits(concurrency=1))
    s.ask("6 times 7?", attempts=3)
    text = ParsedPage(to_html(s.transcript())).text
    assert "Answer · disputed" in text and text.count("Only 2 of 3 attempts") == 1
