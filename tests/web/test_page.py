"""The notebook page in a real Chromium."""

import http.server
import json
import threading

import pytest

pytest.importorskip("fastapi")
pytest.importorskip("playwright")

from playwright.sync_api import expect

import stepwell.bench
from stepwell import ScriptedModel, Session
from support.script import cell
from support.web_server import answering, killable_server, never, send_mail, serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

JUNE = 'region,qty\nWest,"1,000"\nEast,234\nNorth,0\n'
SCRIPT = {
    "Total?": [cell("total = int(kept.qty.sum())\nsubmit(total)")],
    "Count?": [cell("submit(len(kept))")],
    "Draw it.": [cell("ax = orders.plot.bar()\nprint(orders.qty.max())"), "## Result\n**West** has 1,000 of 720."],
    "Mail it.": [cell("submit(send_mail(to='a'))"), "I may not."],
    "Work long.": [cell("x = 41"), cell("import time\nprint('half', 'way')\ntime.sleep(100)"), never],
}


@pytest.fixture
def client(tmp_path):
    with serving(tmp_path / "store", model=answering(SCRIPT), tools=[send_mail]) as client:
        yield client


@pytest.fixture
def analysis(client):
    """A session with a file, a cell and an answer."""
    session = client.new_session()
    client.ok("POST", f"{session}/inputs", files={"files": ("orders.csv", JUNE)})
    client.run(session, "kept = orders[orders.qty > 0]")
    client.run(session, "unrelated = 1")
    client.ok("POST", f"{session}/ask", {"prompt": "Total?"})
    return session


def test_a_dropped_file_leads_to_an_answer_that_can_be_traced(client, open_tab):
    tab = open_tab(client.port)
    tab.sees(".welcome", "Drop files")
    tab.drop("orders.csv", JUNE)
    tab.sees(".input-entry .sample", "int64")
    tab.sees(".input-entry .inferred", "qty")
    tab.ask("Draw it.")
    tab.sees(".answer strong", "West")
    expect(tab.find(".answer mark")).to_have_text("720")
    expect(tab.find(".pictures img")).to_be_visible()
    expect(tab.find(".turn .cell")).to_have_count(0)
    tab.button("Show code (1 cell)").click()
    tab.sees(".turn .cell", "orders.plot.bar()")
    tab.find(".answer").click()
    tab.sees(".trace .items", "orders.csv")
    tab.sees(".trace .lineage", "orders.qty.max()")
    tab.sees(".spend", "tokens")


def test_cells_work_by_keyboard_with_no_model(tmp_path, open_tab):
    with serving(tmp_path, model="anthropic:claude-sonnet-5-6") as client:
        tab = open_tab(client.port)
        keys = tab.page.keyboard
        tab.button("How to set a model").click()
        tab.sees("dialog", "ANTHROPIC_API_KEY=")
        keys.press("Escape")
        tab.run("prices = {'kettle': 35}\ntwice = prices['kettle'] * 2")
        tab.sees(".cell-entry .chips", "70")
        keys.type("prices.setd")
        tab.sees(".cm-tooltip-autocomplete", "setdefault")
        tab.page.wait_for_timeout(200)  # The editor ignores a key that comes right after its list opens.
        keys.press("Tab")
        keys.press("Shift+Tab")
        tab.sees(".documentation", "Insert key")
        keys.type("('toaster', 48")
        keys.press("Shift+Enter")
        tab.sees(".cell-entry .output", "48")

        for key in ("Escape", "k", "Enter"):
            keys.press(key)
        expect(tab.page.get_by_label("Edit the cell")).to_be_focused()
        keys.type(" + 1")
        keys.press("Shift+Enter")
        tab.sees(".panel", "71")

        tab.run("prices = {}")
        expect(tab.find(".panel li", has_text="twice")).to_contain_text("stale")
        tab.write("a draft")
        tab.page.reload()
        tab.sees(".composer", "a draft")


def test_an_edit_shows_what_changed_and_the_branches_can_be_compared(client, analysis, open_tab):
    tab = open_tab(client.port, analysis)
    tab.find(".cell-entry .code").first.dblclick()
    tab.page.get_by_label("Edit the cell").fill("kept = orders.head(1)")
    tab.button("Run", ".edit-form").click()
    tab.sees(".report", "2 cells ran · 1 answer changed")
    expect(tab.find(".report .side .stepwell")).to_have_text(["1234", "1000"])
    tab.button("Compare variables and rows").click()
    tab.sees("dialog tr.removed", "East")
    tab.page.keyboard.press("Escape")

    tab.button("History", ".top-bar").click()
    tab.find(".tree .off-path .point", has_text="1234").click()
    tab.button("Go here").click()
    tab.sees(".turn .answer", "1234")
    tab.button("Edit this question").click()
    tab.page.get_by_label("Edit the question").fill("Count?")
    tab.page.keyboard.press("Enter")
    expect(tab.find(".turn .answer")).to_have_text("2")

    tab.button("Replace").click()
    july = {"name": "july.csv", "mimeType": "text/csv", "buffer": b"region,qty\nA,1\nB,2\nC,3\n"}
    tab.find("dialog input[type=file]").set_input_files(july)
    tab.button("Run", "dialog").click()
    tab.sees(".report", "july.csv")
    expect(tab.find(".report .side .stepwell")).to_have_text(["2", "3"])
    tab.button("Open the new session").click()
    expect(tab.find(".turn .answer")).to_have_text("3")
    tab.button("Fork from here", ".turn > footer").click()
    expect(tab.find(".sessions li")).to_have_count(3)


def test_the_grid_pages_sorts_filters_and_downloads(client, open_tab):
    session = client.new_session()
    client.run(
        session, "import pandas as pd\nt = pd.DataFrame({'a.b': range(1000), '7': 2**60 + 1})\nt.to_csv('t.csv')"
    )
    tab = open_tab(client.port, session)
    assert tab.download(tab.button("Download t.csv")).startswith(",a.b,7\n")
    tab.button("Open t in a grid", ".panel").click()
    first = tab.find('[row-index="0"] [col-id="0"]')
    tab.sees('[row-index="0"] [col-id="1"]', str(2**60 + 1))
    tab.sees(".summaries", "mean 499.5")
    tab.button("Next Page").click()
    expect(tab.find('[row-index="100"] [col-id="0"]')).to_have_text("100")
    tab.find(".ag-header-cell-text").first.click()
    tab.find(".ag-header-cell-text").first.click()
    expect(first).to_have_text("999")
    tab.find(".ag-floating-filter input:not([disabled])").first.fill("42")
    tab.sees("dialog > header", "1 of 1,000 rows")
    tab.button("Download", "dialog").click()
    assert tab.download(tab.button("CSV")) == f"a.b,7\n42,{2**60 + 1}\n"


def test_two_tabs_agree_on_an_approval_a_running_turn_and_a_stop(client, open_tab):
    session = client.new_session()
    one, two = open_tab(client.port, session), open_tab(client.port, session)
    for choice, answer in (("Deny", "I may not."), ("Approve", "sent to a")):
        one.ask("Mail it.")
        two.sees(".approval", 'send_mail(to="a")')
        two.button(choice).click()
        one.sees(".answer", answer)
    one.ask("Work long.")
    one.sees(".cell.running .output", "half way")
    one.page.close()
    two.page.reload()
    two.sees(".cell.running .output", "half way")
    two.button("Stop").click()
    two.sees(".turn .callout", "Stopped.")
    two.sees(".panel", "41")


def test_the_page_goes_on_after_the_server_is_killed_in_mid_turn(tmp_path, open_tab):
    with killable_server(tmp_path, {"Go.": [cell("x = 41"), None]}) as (_, first):
        tab = open_tab(first.port)
        tab.ask("Go.")
        tab.sees(".turn .chips", "41")
        tab.run("queued = 1")
        tab.sees(".queued", "queued = 1")
    tab.sees(".work > .callout", "cannot be reached")
    with serving(tmp_path, port=first.port, model=answering({"Go.": [None, cell("submit(x + 1)")]})):
        tab.button("Continue").click()
        tab.sees(".answer", "42")
        tab.button("Put it back in the editor").click()
        tab.sees(".composer", "queued = 1")


def test_sessions_of_other_programs_are_found_renamed_resumed_and_removed(client, tmp_path, open_tab):
    store = tmp_path / "store"
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"question": "Six times seven?", "answer": 42}))
    stepwell.bench.run(str(tmp_path / "tasks.jsonl"), model=ScriptedModel([cell("submit(6 * 7)")]), store=store)
    client.new_session()
    with Session(store=store) as program:
        for number in range(25):
            program.run(f"number = {number}")
        tab = open_tab(client.port)
        tab.page.get_by_label("Find a session").fill("number")
        expect(tab.find(".sessions li")).to_have_count(1)
        tab.find(".sessions a").click()
        program.run("number = 99")
        tab.sees(".cell-entry", "99")
        tab.find(".earlier").click()
        expect(tab.find(".cell-entry")).to_have_count(26)
    tab.run("number + 1")
    tab.sees(".cell-entry .output", "100")
    tab.find("button.title").click()
    tab.page.get_by_label("Title").fill("A number")
    tab.page.keyboard.press("Enter")
    tab.sees(".sessions li", "A number")
    tab.button("More").click()
    tab.button("Remove", ".menu").click()
    tab.button("Remove", "dialog").click()
    tab.sees(".sessions", "No session matches.")

    tab.page.get_by_role("link", name="Benchmarks").click()
    tab.find(".document td a").click()
    tab.sees(".figures", "1 of 1")
    tab.find(".document td a").click()
    tab.sees(".answer", "42")
    tab.page.get_by_role("link", name="HTTP API").click()
    tab.sees(".document", "/api/sessions/{session}/ask")


def test_a_narrow_screen_needs_no_sideways_scrolling(client, analysis, open_tab):
    tab = open_tab(client.port, analysis)
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.page.reload()
    tab.sees(".answer", "1234")
    for control in ("Send", "More", "Trace"):
        expect(tab.button(control)).to_be_in_viewport(ratio=1)
    assert tab.find(".scroller").evaluate("box => box.scrollWidth <= box.clientWidth")
    tab.button("Sessions").click()
    expect(tab.find(".sessions li")).to_be_in_viewport()


@pytest.fixture
def listener():
    """A loopback server that records whatever a page tries to load from it."""
    requests = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_markup_in_names_outputs_and_replies_stays_text_and_loads_nothing(tmp_path, open_tab, listener):
    address, requests = listener
    tag = "<img src=x class=injected onerror=alert(1)>"
    remote = f'<img src="{address}/html"><script>alert(1)</script><p style="background: url({address}/css)">shown</p>'
    plotly = {"data": [{"type": "bar", "y": [1, 2]}], "layout": {"images": [{"source": f"{address}/plotly"}]}}
    vega = {"data": {"url": f"{address}/vega"}, "mark": "point"}
    bundles = [
        {"text/html": remote},
        {"application/vnd.plotly.v1+json": plotly},
        {"application/vnd.vegalite.v5+json": vega},
    ]
    code = f"for bundle in {bundles!r}:\n    display(bundle, raw=True)\n"
    code += f"open({tag!r}, 'w').write('')\nprint('a', {tag!r})\nt"
    script = {tag: [tag + "\n" + cell(code), cell(f"raise ValueError({tag!r})"), f"{tag} ![x]({address}/markdown) end"]}
    with serving(tmp_path, model=answering(script)) as client:
        session = client.new_session()
        files = {"files": (f"{tag}.csv", f"{tag},n\n{tag},1\nb,2\n")}
        [loaded] = client.ok("POST", f"{session}/inputs", files=files, data={"variable": "t"})
        client.ok("POST", f"{session}/ask", {"prompt": tag})
        client.run(session, "t = t.tail(1)")
        tab = open_tab(client.port, session)
        dialogs = []
        tab.page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))

        def shows_as_text(*selectors):
            for selector in selectors:
                tab.sees(selector, tag)
            assert tab.find(".injected, [onerror], #app script").count() == 0

        tab.button("Show code (2 cells)").click()
        shows_as_text(".sessions", ".title", ".input-entry h2", ".sample thead", ".question", ".answer", ".panel")
        shows_as_text(".working .prose", ".working .sw-error", ".working table")
        expect(tab.find(".pictures iframe").first.content_frame.locator(".bars .point")).to_have_count(2)
        expect(
            tab.find(".pictures iframe").last.content_frame.locator("svg, canvas, #message:not(:empty)").first
        ).to_be_attached()
        tab.find(".answer").click()
        shows_as_text(".trace h2", ".trace .items")
        tab.button("History", ".top-bar").click()
        tab.find(".tree .point", has_text="load_table").click()
        tab.button("Compare").click()
        shows_as_text("dialog thead", "dialog tr.removed")
        tab.page.keyboard.press("Escape")
        client.ok("POST", f"{session}/rewind", {"checkpoint": loaded["checkpoint"]})
        tab.button("Open").click()
        shows_as_text('.ag-header-cell[col-id="0"]:has(.ag-header-cell-text)', '[row-index="0"]', ".summaries")
        assert (requests, dialogs) == ([], [])
