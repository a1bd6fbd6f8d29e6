import os
import re
from pathlib import Path

import pytest

from stepwell import open_store
from support.commands import CTRL_C, SALES, SHIFT_TAB, TAB, UP, Terminal, cell, mail_server, stepwell


@pytest.mark.heavy
def test_an_analyst_and_the_model_share_variables_on_a_terminal(model):
    model("Adding up.\n" + cell("best = sales.groupby('region').revenue.sum().idxmax()"), "It is **West**.")
    with Terminal("--data", SALES) as terminal:
        terminal.prompt()
        assert "Python · openai-chat:test · 0 tokens" in terminal.text
        assert "│ 0 │ 2026-01-05 │ North  │" in terminal.enter("sales.head(1)")

        terminal.press("sal" + TAB)
        terminal.until_typed("sales")
        terminal.press("['rev" + TAB)
        terminal.until_typed("sales['revenue")
        assert terminal.enter("'].size") == "24"

        terminal.press("sales.date.dt.day_na" + TAB)
        terminal.until_typed("sales.date.dt.day_name")
        assert terminal.enter("()[0]") == "'Monday'"
        assert "/load" in terminal.enter("postgresql://ana:hush-hush@/shop")

        shown = terminal.enter("for n in (1, 2):\rdisplay(sales.units[:n])\r")
        assert shown.startswith("...     display(") and shown.count("╭") == 2

        terminal.press(SHIFT_TAB)
        terminal.until("question · ")
        shown = terminal.enter("which region sold most")
        assert shown.count("It is West.") == shown.count("Changed best = 'West'.") == shown.count("│ best = ") == 1
        assert re.search(r"question · openai-chat:test · [1-9][\d,]* tokens", terminal.text)
        terminal.press(SHIFT_TAB)
        assert terminal.enter("best") == "'West'"
        terminal.press(UP)
        terminal.until_typed("best")
        assert terminal.enter(".upper()") == "'WEST'"

        assert "begin with ?" in terminal.enter("which region sold least")
        assert terminal.enter(r"print('[red]a\x1b[2J\x1b]0;owned\x07')") == "[red]a"
        assert terminal.screen.title == ""

        row = terminal.screen.cursor.y
        terminal.press("import time; best = None; display(sales[['units']][:1]); print('asleep'.upper()); ")
        terminal.press("time.sleep(100)\r")
        terminal.until("ASLEEP")
        assert "│   │ units │" in terminal.text  # Drawn while the cell still runs.
        terminal.press(CTRL_C)
        terminal.prompt(below=row)
        assert "Stopped." in terminal.text
        assert terminal.enter("best") == "'West'"
        assert any(char.fg != "default" for char in terminal.screen.buffer[row].values() if char.data == "N")
        assert terminal.leave() == 0
    history = Path(os.environ["XDG_DATA_HOME"], "stepwell", "history")
    assert "? which region sold most" in history.read_text()
    assert "ana@/shop" in history.read_text() and "hush" not in history.read_text()
    assert history.stat().st_mode & 0o077 == 0


@pytest.mark.heavy
def test_approval_prompts_without_colour(model, user_settings, folder):
    user_settings.write_text(mail_server(folder))
    server = model(cell("send(to='ana')"), cell("send(to='bo')"), "Done.", cell("send(to='cy')"))
    with Terminal(NO_COLOR="1") as terminal:
        terminal.prompt()
        terminal.press("? tell them\r")
        terminal.until(lambda: 'Allow send(to="ana")?' in terminal.text and "[q]uit:" in terminal.text)
        assert "Stopped" not in terminal.text
        terminal.press("n wrong person\r")
        terminal.until(lambda: 'Allow send(to="bo")?' in terminal.text and terminal.text.count("[q]uit:") == 2)
        assert "Done." in terminal.enter("y")
        assert "wrong person" in server.bodies[1]["messages"][-1]["content"]

        terminal.press("? and cy\r")
        terminal.until(lambda: terminal.text.count("[q]uit:") == 3)
        row = terminal.screen.cursor.y - 1
        terminal.press(CTRL_C)
        terminal.prompt(below=row)
        assert terminal.enter("6 * 7") == "42"
        assert {char.fg for line in terminal.screen.buffer.values() for char in line.values()} == {"default"}
        assert terminal.leave() == 0
    assert Path("sent.txt").read_text() == "bo\n"


def test_in_a_pipe_with_no_model_cells_keep_partial_results_and_can_be_undone(monkeypatch):
    monkeypatch.setattr("stepwell.models.local.installed", lambda: False)
    typed = (
        "x = 1\nx = 2; 1 / 0\nprint(x)\n/undo\n/undo\nx\n? why\n/nope\n/rewind\n/status\n/undo\n/undo\n/undo\nexit\n3"
    )
    result = stepwell(stdin=typed)
    lines = [line for line in result.stdout.splitlines() if not line.startswith("/rewind")]
    assert lines[:4] == ["2", "Undid print(x)", "Undid x = 2; 1 / 0", "1"]
    assert lines[4].startswith("no model · 0 tokens") and lines[5:] == ["Undid x", "Undid x = 1"]
    for words in ("ZeroDivisionError", "No model is set", "no command /nope", "/rewind CHECKPOINT", "nothing to undo"):
        assert words in result.stderr
    assert "\x1b" not in result.output


def test_rewind_fork_and_switching_the_model_on_a_resumed_session(model):
    server = model(cell("submit(x)"))
    tree = stepwell("repl", stdin="x = 1\nx = 2\n/tree").stdout
    first = next(line.split()[1] for line in tree.splitlines() if line.endswith("x = 1"))
    original = open_store().find_session()
    typed = f"/rewind {first}\n/fork\nx += 10\n/model openai-chat:other\n? x\n/vars"
    lines = stepwell("--resume", stdin=typed).stdout.splitlines()
    assert lines[-3] == "11" and lines[-1].split() == ["x", "int", "11"]
    assert server.bodies[0]["model"] == "other"
    assert {session.forked_from for session in open_store().sessions()} == {None, original}


@pytest.mark.heavy
def test_tables_come_in_and_variables_files_and_figures_go_out():
    Path("my table.csv").write_text("code|n\n7|1\n")
    typed = (
        "/load 'my table.csv' t sep=| text=code\n/save t out/t.json\nopen('a.txt', 'w').write('hi');\n/save a.txt\n"
        "t.n.plot();\n/files\n/save figure-1 chart.png\n/export report.html\n/help\n"
        "display({'application/vnd.plotly.v1+json': {'data': []}}, raw=True)\n/save chart-1"
    )
    result = stepwell(stdin=typed)
    assert '"code": "7"' in Path("out/t.json").read_text()
    assert Path("a.txt").read_text() == "hi"
    assert "Wrote a.txt in the session; `/save a.txt` copies it here." in result.stderr
    assert "a.txt\nfigure-1.png\n" in result.stdout
    named = Path(re.search("Figure: (.*)", result.stderr)[1])
    assert named.read_bytes() == Path("chart.png").read_bytes() and named.read_bytes().startswith(b"\x89PNG")
    assert "cannot be drawn here" in result.stderr and "chart" in Path("chart-1.html").read_text()
    assert "<html" in Path("report.html").read_text()
    manual = (SALES.parents[1] / "docs/repl.md").read_text()
    assert all(f"`{command}" in manual for command in re.findall(r"^/\w+", result.stdout, re.MULTILINE))
    stepwell("rm", "latest")
    assert not named.exists()


def test_a_session_that_was_never_used_does_not_become_the_latest_session():
    assert "home folder" in stepwell(stdin="/export ~nobody-at-all/a.html").stderr
    assert open_store().sessions() == []
