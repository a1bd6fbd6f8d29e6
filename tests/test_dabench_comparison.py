"""benchmarks/dabench.py, on made-up questions and a scripted server."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.loopback import chat_server
from support.script import cell

PROGRAM = Path(__file__).parent.parent / "benchmarks" / "dabench.py"


def test_the_held_out_questions_are_never_those_for_tuning_and_do_not_depend_on_the_odd_ids():
    program, ids = runpy.run_path(str(PROGRAM)), [str(number) for number in range(300)]
    held_out = program["held_out"](ids)
    assert held_out == program["held_out"](ids[::2][::-1])
    assert len(held_out) >= 40
    assert not set(held_out) & set(program["for_tuning"](ids))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_all_arms_run_and_a_stopped_comparison_goes_on(tmp_path, monkeypatch):
    pytest.importorskip("smolagents")
    (tmp_path / "da-dev-tables").mkdir()
    (tmp_path / "da-dev-tables" / "t.csv").write_text("v\n2\n3\n")
    question = {"question": "Total?", "constraints": "", "format": "@total[x]", "file_name": "t.csv", "level": "hard"}
    for name, row in (("questions", question), ("labels", {"common_answers": [["total", "5"]]})):
        (tmp_path / f"da-dev-{name}.jsonl").write_text("\n".join(json.dumps(row | {"id": n}) for n in range(200)))

    def compare(replies):
        with chat_server(replies) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            flags = ["--release", sys.executable, "--model", "openai-chat:scripted", "--limit", "1"]
            command = [sys.executable, PROGRAM, tmp_path, tmp_path / "results", *flags]
            return subprocess.run(command, capture_output=True, text=True)

    right, wrong = (cell(f"submit({{'total': df.v.{how}()}})") for how in ("sum", "max"))
    assert "Some questions were not answered" in compare([wrong, right]).stderr
    report = compare([right, right, "<code>final_answer(df.v.sum())</code>"])
    rows = ("release | 0 of 1", "default | 1 of 1", "attempts | 1 of 1", "smolagents | 1 of 1")
    assert all(row in report.stdout for row in (*rows, "default - release | 1 | 1 | 0 | +100")), report.stderr
