"""`why`, `replay` on new data, and stale values and edits in the REPL."""

import json
from pathlib import Path

import pytest

from support.commands import cell, failure, mail_server, stepwell


@pytest.mark.slow
@pytest.mark.heavy
def test_next_months_data_gives_old_and_new_answers_and_never_a_typed_one(model):
    Path("june.csv").write_text("qty\n1000\n234\n")
    Path("july.csv").write_text("qty\n5000\n678\n")
    server = model(
        cell("most = int(orders.qty.max())\nsubmit(most)"),
        cell("print(orders.qty.sum())"),
        "It is 1,234, about 720 more than planned.",
        cell("submit(int(orders.qty.sum()))"),
    )
    stepwell("ask", "The largest?", "--data", "orders=june.csv")
    asked = stepwell("ask", "--resume", "--json", "The sum?")
    report = json.loads(asked.stdout)
    assert (report["unsupported"], report["stale"]) == (["720"], []) and "computed or showed 720" in asked.stderr
    session = report["session"]
    assert "computed or showed 720" in stepwell("show").stdout

    text = stepwell("why", "most").stdout
    assert text.startswith("most comes from 1 input, 2 cells.\nInput june.csv (hash ") and ".sum()" not in text
    assert ".max()" not in stepwell("why", session[:8]).stdout
    found = json.loads(stepwell("why", session[:8], "most", "--json").stdout)
    assert [each["author"] for each in found["cells"]] == ["host", "model"] and found["inputs"] == ["june.csv"]
    assert stepwell("why", "most", "--script").stdout == found["script"]
    assert "'abcd'" in failure("why", "abcd")

    replayed = stepwell("replay", session, "--data", "july.csv", status=1)
    assert replayed.stdout.startswith("? The largest?\n  old:   1000\n  new:   5000\n? The sum?\n  old:   It is 1,234")
    assert "\n  stale: " in replayed.stdout and "--ask" in replayed.stderr and len(server.bodies) == 3
    again = json.loads(stepwell("replay", session, "--data", "july.csv", "--ask", "--json").stdout)
    assert [(turn["after"], turn["state"]) for turn in again["turns"]] == [(5000, "changed"), (5678, "changed")]
    assert again["ok"] and len(server.bodies) == 4


def test_the_repl_marks_stale_values_and_an_edit_runs_only_what_it_affects():
    typed = [
        "rate = 2", "other = 1", "price = rate * 10", "rate = 3", "/vars", "/why price", "/undo",
        "/edit rate", "rate = 5", "price", "/edit other other = {'it\\'s': 1}['x']", "/edit nothing",
        "/undo", "other + 10", "/undo", "/undo", "/undo", "price",
    ]  # fmt: skip
    result = stepwell(stdin="\n".join(typed))
    assert result.stderr.count("Now stale: price (it came from an older `rate`).") == 1
    assert "price (stale)" in result.stdout and "price comes from 2 cells.\nIt is stale" in result.stdout
    assert "ran 2 of the 3 cells from there on.\n│ rate = 5\n│ price = rate * 10\n" in result.stdout
    assert "\n50\n" in result.stdout and "error: KeyError" in result.stdout
    assert result.stdout.count("Undid the edit") == 2 and "\n11\n" in result.stdout and result.stdout.endswith("\n20\n")
    assert "No cell on this path ended at or set nothing." in result.stderr


@pytest.mark.slow
def test_only_a_live_replay_calls_a_tool_again_and_only_if_it_is_allowed(model, user_settings, folder):
    user_settings.write_text(mail_server(folder))
    model(cell("submit(send(to='ana'))"))
    stepwell("ask", "Tell Ana.", status=3)
    session = json.loads(stepwell("proceed", "--approve", "--json").stdout)["session"]
    stepwell("replay", session)
    assert "approval" in stepwell("replay", session, "--live", status=1).output
    assert Path("sent.txt").read_text() == "ana\n"
    user_settings.write_text(mail_server(folder) + "[approval]\nsend = 'allow'")
    assert "new:   sent" in stepwell("replay", session, "--live").stdout
    assert Path("sent.txt").read_text() == "ana\nana\n"
