import json
from pathlib import Path

import pytest

from stepwell import ScriptedModel, Session, open_store
from support.commands import cell, failure, stepwell


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A session with an input, a file, a branch that was left and a question, and what its model saw."""
    folder = tmp_path_factory.mktemp("packed")
    (folder / "numbers.txt").write_text("1 2 3")
    model = ScriptedModel([cell("print('seen', total)"), cell("submit(total * 2)")])
    with Session(model, store=folder / "store", files=[folder / "numbers.txt"]) as session:
        first = session.run("total = sum(map(int, open('numbers.txt').read().split()))")
        session.run("left_behind = 1")
        session.rewind(first.checkpoint)
        session.run("open('note.txt', 'w').write('hello'); print('line\\n' * 100)")
        session.ask("Twice the [red]total\x1b[2J?")
    stepwell("pack", folder / "one.stepwell", "--store", folder / "store")
    return folder / "one.stepwell", session.id, model.requests


@pytest.fixture
def session(packed):
    assert stepwell("unpack", packed[0]).stdout == f"{packed[1]}\n"
    return packed[1]


def test_sessions_and_sql_read_an_unpacked_session(session):
    row = stepwell("sessions").stdout.splitlines()[1]
    assert row.startswith(session[:8]) and "finished" in row and row.endswith("Twice the [red]total?")
    assert [each["id"] for each in json.loads(stepwell("sessions", "--json").stdout)] == [session]
    query = "SELECT count(*) AS n, 'a,b' AS t FROM cells"
    assert json.loads(stepwell("sql", query, "--json").stdout) == [{"n": 5, "t": "a,b"}]
    assert stepwell("sql", "-", "--csv", stdin=query).stdout == 'n,t\n5,"a,b"\n'
    assert stepwell("sql", query).stdout.split() == ["n", "t", "5", "a,b"]
    assert "SELECT" in failure("sql", "DELETE FROM events")


def test_show_gives_the_steps_the_tree_and_what_the_model_saw(session, packed):
    text = stepwell("show").stdout
    steps, _, tree = text.partition("Checkpoints\n")
    assert "? Twice the [red]total?\n│ print('seen', total)\nseen 6\n│ submit(total * 2)\n= 12\n" in steps
    assert "left_behind" not in steps and "more characters" in steps
    assert stepwell("show", "--full").stdout.count("line\n") == 100
    assert tree == stepwell("show", session[:5], "--tree").stdout
    (branch,) = [line for line in tree.splitlines() if line.startswith("├─○")]
    assert "left_behind" in branch and tree.endswith("(head) = 12\n")
    assert "│ left_behind = 1" in stepwell("show", "--at", branch.split()[1]).stdout

    for arguments, sent in ((["--step", 1], packed[2][0]), (["--prompt"], packed[2][-1])):
        seen = json.loads(stepwell("show", *arguments, "--json").stdout)
        assert seen["system"] == sent.system
        assert [message["text"] for message in seen["messages"]] == [message.text for message in sent.messages]
    assert sent.system in stepwell("show", "--prompt").stdout
    assert "2 requests" in failure("show", "--step", 3)


def test_show_says_that_a_stopped_cell_was_undone():
    with Session(observers=[lambda event: event.kind == "output_delta" and s.cancel()]) as s:
        assert s.run("print('working')\nwhile True: pass").error.type == "Cancelled"
    assert "working\nStopped. The cell was undone.\n" in stepwell("show").stdout


def test_replay_checks_a_session(session):
    assert stepwell("replay").stdout == "Replayed 4 cells: 0 differences.\n"


def test_replay_exits_1_and_names_the_cell_that_differs():
    stepwell("run", "-c", "import time; print(time.time_ns())")
    text = stepwell("replay", status=1).stdout
    assert "output: stdout had" in text and "│ import time" in text


def test_files_can_be_had_afterwards(session):
    stepwell("files", "--save", "out")
    assert Path("out/note.txt").read_text() == "hello"


def test_export_takes_a_session_a_file_or_both(session):
    assert stepwell("export").stdout == f"Wrote stepwell-{session[:8]}.html\n"
    stepwell("export", "a.py")
    stepwell("export", session[:6], "b.ipynb")
    assert "total * 2" in Path("a.py").read_text()
    assert json.loads(Path("b.ipynb").read_text())["nbformat"] == 4
    stepwell("export", "d.html", "--title", "Totals", "--turns", "1", "--no-code")
    assert "<h1>Totals</h1>" in Path("d.html").read_text() and "submit" not in Path("d.html").read_text()
    stepwell("export", "e.py", "--why", "note.txt")
    assert "hello" in Path("e.py").read_text() and "total" not in Path("e.py").read_text()
    assert "has 1 question" in failure("export", "--turns", "1-2")
    assert "1,3-5" in failure("export", "--turns", "last", status=2)
    assert ".ipynb" in failure("export", "-o", "c.doc")


def test_rm_removes_all_that_it_names_or_nothing(session):
    assert "ffff" in failure("rm", session, "ffffffff")
    assert stepwell("gc", "--older-than", 0).stdout.startswith("Freed")
    assert len(open_store().sessions()) == 1
    assert stepwell("rm", session[:6]).stdout.startswith("Removed 1 session ")
    assert "no sessions" in stepwell("sessions").stderr


def test_a_damaged_pack_is_refused(packed):
    Path("cut.stepwell").write_bytes(packed[0].read_bytes()[:200])
    assert "cut.stepwell" in failure("unpack", "cut.stepwell")
    assert open_store().sessions() == []
