import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell import Transcript, open_store
from stepwell.cli import main
from support.commands import COMMAND, SALES, cell, failure, mail_server, stepwell
from support.loopback import Response


def test_the_answer_alone_goes_to_stdout_and_the_work_to_stderr(model):
    model(
        "I will add up.\n" + cell("t = sales.groupby('region').revenue.sum()\nprint(t.max())"),
        cell("submit(t.idxmax())"),
    )
    result = stepwell("ask", "Which region sold most?", "--data", SALES)
    assert result.stdout == "West\n"
    assert "I will add up.\n│ t = sales.groupby('region').revenue.sum()\n│ print(t.max())\n14955\n" in result.stderr
    assert result.stderr.count("submit(") == 1
    assert "Not checked" not in result.stderr


def test_output_that_a_model_made_up_is_set_apart_from_the_real_one(model):
    model(cell("print(6 * 7)") + "\n41", "It is 42.")
    assert "│ print(6 * 7)\n41\nThe cell runs:\n42\n" in stepwell("ask", "Six times seven?").stderr


def test_json_holds_a_value_of_the_type_that_was_asked_for(model):
    server = model(cell("submit('many')"), cell("submit(6 * 7)"))
    result = stepwell("ask", "--json", "--quiet", "--output", "int", stdin="Six times seven?")
    report = json.loads(result.stdout)
    assert (report["status"], report["value"], report["text"], report["computed"]) == ("finished", 42, "42", True)
    assert report["session"] == open_store().find_session()
    assert report["usage"]["steps"] == 2
    assert "Six times seven?" in server.bodies[0]["messages"][-1]["content"]
    assert result.stderr == ""


def test_attempts_are_shown_one_by_one_and_their_agreement_is_told(model, monkeypatch):
    monkeypatch.setenv("STEPWELL_CONCURRENCY", "1")
    model(cell("submit(6 * 7)"), cell("submit(6 + 7)"), cell("submit(7 * 6)"))
    result = stepwell("ask", "6 times 7?", "--attempts", "3", "--json")
    report = json.loads(result.stdout)
    assert [attempt["text"] for attempt in report["attempts"]] == ["42", "13", "42"]
    assert (report["value"], report["agreement"]) == (42, pytest.approx(2 / 3))
    assert "Attempt 2 of at most 3\n│ submit(6 + 7)" in result.stderr and "Only 2 of 3 attempts" in result.stderr


def test_an_answer_that_no_cell_computed_is_flagged_even_when_quiet(model):
    model("[bold]It[/] is \x1b[31m42\x1b]0;title\x07.")
    result = stepwell("ask", "Well?", "-q")
    assert result.stdout == "[bold]It[/] is 42.\n"
    assert "not computed" in result.stderr


def test_a_glob_is_one_table_and_a_slip_behind_an_answer_is_told_even_when_quiet(model):
    for month in ("jan", "feb"):
        Path(f"{month}.csv").write_text("region,n\nWest,1\nEast,2\n")
    model(*[cell("submit(len(sales[sales.region == 'west']))")] * 2)
    result = stepwell("ask", "How many in the west?", "-q", "--json", "--data", "sales=*.csv")
    assert "matched none of 4 rows" in result.stderr and len(json.loads(result.stdout)["warnings"]) == 1


def test_a_turn_without_an_answer_prints_none_and_exits_3(model):
    model(cell("x = 1"), "I ran out of steps.")
    result = stepwell("ask", "Go on.", "--steps", "1", status=3)
    assert result.stdout == ""
    assert "No answer (limit)" in result.stderr


def test_resume_does_not_swallow_the_question_and_keeps_the_sessions_own_options(model, monkeypatch):
    server = model(cell("submit(x + 1)"))
    stepwell("run", "-c", "x = 41", "--cell-seconds", "7", "--allow-import", "ctypes")
    monkeypatch.setenv("STEPWELL_MODEL", "openai-chat:other")
    more = ("--price", "3,15", "--prompt", "lean")
    assert stepwell("ask", *more, "--steps", "9", "--allow-import", "gc", "--resume", "And one more?").stdout == "42\n"
    options = Transcript().options
    assert (options.limits.cell_seconds, options.limits.steps) == (7, 9)
    assert (options.prompt, options.limits.prices) == ("lean", (("openai-chat:test", (3, 15)),))
    assert options.sandbox.allow_imports == ("ctypes", "gc")
    assert server.bodies[0]["model"] == "test"
    assert len(open_store().sessions()) == 1


def test_a_turn_that_failed_on_a_bad_key_is_one_line_and_can_go_on(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key-123456")
    refusal = Response({"error": {"message": "Incorrect API key"}}, 401)
    model(refusal, refusal, cell("submit(1)"))
    assert "OPENAI_API_KEY" in failure("ask", "One?")
    report = json.loads(stepwell("proceed", "--json", status=1).stdout)
    assert (report["status"], report["value"]) == ("failed", None)
    assert stepwell("proceed", report["session"][:6]).stdout == "1\n"


def test_it_is_told_when_another_model_takes_over(model, monkeypatch):
    monkeypatch.setenv("STEPWELL_RECOVERY_MODEL", "openai-chat:spare")
    monkeypatch.setenv("STEPWELL_RETRIES", "0")
    model(Response({"error": {"message": "busy"}}, 503), "Here.")
    assert "openai-chat:spare takes over" in stepwell("ask", "Anyone?", "--mode", "tools").stderr


def test_an_unreachable_server_is_one_line(monkeypatch):
    monkeypatch.setenv("STEPWELL_RETRY_SECONDS", "0")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        assert address in failure("ask", "Anyone?", "--model", "openai-chat:test", "--mode", "tools")


def test_without_a_terminal_a_call_waits_for_approval(model, user_settings, folder):
    user_settings.write_text(mail_server(folder))
    model(cell("submit(send(to='ana'))"))
    result = stepwell("ask", "Tell Ana.", status=3)
    assert 'Waiting: send(to="ana")' in result.stderr and "stepwell proceed" in result.stderr
    assert not Path("sent.txt").exists()
    assert stepwell("proceed", "--approve").stdout == "sent\n"
    assert Path("sent.txt").read_text() == "ana\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "-c", "1", "--data", "absent.csv"], 1, "absent.csv"),
        (["run", "absent.py"], 1, "absent.py: No such file"),
        (["run", "-c", "1", "--data", f"a={SALES}", "--data", f"a={SALES}"], 1, "two files"),
        (["run", "-c", "1", "--resume"], 1, "no session"),
        (["run", "-c", "1", "--steps", "0"], 1, "--steps cannot be"),
        (["run", "-c", "1", "--store", SALES], 1, "sales.csv"),
        (["run"], 2, "-c CODE"),
        (["ask", "Hm?", "--model", "anthropic:any"], 1, "ANTHROPIC_API_KEY"),
        (["ask", "Hm?", "--model", "nobody"], 1, "PROVIDER:NAME"),
        (["ask", "Hm?", "--resume", "not-an-id"], 1, "not-an-id"),
        (["ask", "Hm?", "--output", "{oops"], 2, "not valid JSON"),
        (["ask", "Hm?", "--output", "integer"], 2, "int, float"),
        (["ask", "--resume"], 2, "stepwell proceed"),
        (["ask", "--bogus"], 2, "--bogus"),
        (["gc", "--older-than", "nan"], 2, "number of days"),
        (["--store", SALES, "sessions"], 1, "sales.csv"),
        (["ask", "Hm?", "--price", "3"], 2, "3,15"),
        (["ask", "Hm?", "sqlite://ana:hush@/shop"], 2, "(sqlite://ana@/shop). Put a question or a glob in quotes"),
        (["sesions"], 2, "stepwell sessions"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_session(arguments, status, words):
    assert words in failure(*arguments, status=status)
    assert open_store().sessions() == []


def test_run_prints_a_cells_output_and_a_failure_is_undone():
    Path("first.py").write_text(
        "import sys\nx = 1\nprint('a\\tb ' + 'c' * 200)\nprint('warned', file=sys.stderr)\nx + 1"
    )
    result = stepwell("run", "first.py")
    assert result.stdout == f"a\tb {'c' * 200}\n2\n"
    assert "warned" in result.stderr
    result = stepwell("run", "--resume", stdin="x = 5\nprint('before')\n1 / 0", status=1)
    assert result.stdout == "before\n"
    assert "ZeroDivisionError" in result.stderr and "undone, with its changes to x" in result.stderr


def test_data_that_is_passed_again_does_not_undo_the_work_on_it():
    Path("costs.csv").write_text("n\n1\n")
    data = ["--data", f"mine={SALES}", "--data", "costs.csv"]
    stepwell("run", "-c", "mine = len(mine); costs = len(costs)", *data)
    result = stepwell("run", "--resume", "-c", "mine, costs", *data)
    assert result.stdout == "(24, 1)\n" and "DataFrame" not in result.stderr


def test_any_file_name_gives_a_variable_beside_a_named_table():
    for number, name in enumerate(("2024 Q1.csv", "class.csv", "x.csv", "other.csv")):
        Path(name).write_text(f"n\n{number}\n")
    data = ("-d", "2024 Q1.csv", "-d", "class.csv", "-d", "x.csv", "-d", "x=other.csv")
    code = "[int(t.n[0]) for t in (table_2024_Q1, class_data, x_2, x)]"
    assert stepwell("run", "-c", code, *data).stdout == "[0, 1, 2, 3]\n"


def test_saved_files_replace_nothing_of_the_users():
    Path("out").mkdir()
    Path("out/a.txt").write_text("mine")
    stepwell("run", "-c", "open('a.txt', 'w').write('theirs');", "--save", "out")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"a.txt": "mine", "a-2.txt": "theirs"}


def test_doctor_reports_a_real_worker_and_leaves_no_session(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-not-a-real-key-123456")
    text = stepwell("doctor").stdout
    facts = dict(line.split(None, 1) for line in text.splitlines() if line.startswith(" "))
    assert facts["backend"] in ("landlock", "bubblewrap", "seatbelt")
    assert facts["anthropic"].startswith("usable") and facts["gemini"].startswith("not usable")
    assert "sk-ant" not in text
    assert open_store().sessions() == []


def test_a_closed_pipe_stops_the_cell_with_one_line():
    code = "import time\nwhile True:\n    print('more')\n    time.sleep(0.01)"
    with subprocess.Popen([*COMMAND, "run", "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"more\n"
        process.stdout.close()
        lines = process.stderr.read().decode().splitlines()
    assert process.returncode == 141
    assert lines == ["stepwell: The output was closed, so the cell was stopped and undone."]


def test_ctrl_c_is_one_line_that_says_how_to_go_on(model):
    server = model(Response(b"", end="hang"), "Done.")
    server.script.insert(0, lambda _: process.send_signal(2) or server.script.pop(0))
    with subprocess.Popen([*COMMAND, "ask", "Slow?", "--mode", "tools"], stderr=subprocess.PIPE, text=True) as process:
        (line,) = process.stderr.read().splitlines()
    assert process.returncode == 130
    assert stepwell(*line.split("`")[1].split()[1:]).stdout == "Done.\n"


def test_help_imports_no_heavy_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported and "doctor" in process.stdout
    assert not imported & {"pandas", "duckdb", "numpy", "pydantic", "rich"}


def test_help_is_also_a_word():
    assert stepwell("help").stdout == stepwell("--help").stdout
    assert "--max-cost" in stepwell("help", "bench", "run").stdout


def test_every_command_has_help_and_is_in_the_manual():
    manual = (SALES.parents[1] / "docs/commands.md").read_text()
    for name in main.list_commands(None):
        assert f"stepwell {name} [OPTIONS]" in stepwell(name, "--help").stdout
        assert f"`{name}" in manual
