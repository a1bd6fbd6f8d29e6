import json
import random
import re
from fractions import Fraction

import pytest
from click.testing import CliRunner

from stepwell import NotFound, ScriptedModel, Transcript, bench, open_store
from stepwell.bench.statistics import accuracy_interval, difference_interval, sign_flip_p
from stepwell.cli.bench import bench as command
from support.commands import stepwell
from support.loopback import chat_server
from support.suites import cell, squarer, squares, write_lines


def cli(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout


def test_one_repeat_gives_the_textbook_figures():
    assert accuracy_interval([1] * 81 + [0] * 182, 1) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert accuracy_interval([0] * 20, 1) == pytest.approx((0, 0.1611), abs=1e-4)
    gains = [Fraction(n) for n in [1] * 8 + [-1] * 2 + [0] * 20]
    assert sign_flip_p(gains) == pytest.approx(2 * (1 + 10 + 45) / 1024)
    assert sign_flip_p([Fraction(0)] * 3) == 1
    assert sign_flip_p([Fraction(1), Fraction(1, 2), Fraction(-1, 3)]) == 0.5


def test_repeats_that_agree_add_no_confidence_and_those_that_differ_do():
    assert accuracy_interval([1, 0] * 10, 5) == pytest.approx(accuracy_interval([1, 0] * 10, 1))
    assert accuracy_interval([0.4, 0.6] * 10, 5) == pytest.approx(accuracy_interval([1, 0] * 50, 1))


@pytest.mark.parametrize("repeats", [1, 5])
def test_intervals_hold_the_truth_about_95_times_in_100(repeats):
    generator, held, held_difference = random.Random(1), 0, 0

    def shares(chances):
        return [Fraction(sum(generator.random() < chance for _ in range(repeats)), repeats) for chance in chances]

    for _ in range(400):
        chances = [generator.betavariate(0.6, 0.4) for _ in range(30)]
        first, second = shares(chances), shares([chance * 0.75 for chance in chances])
        low, high = accuracy_interval([float(share) for share in first], repeats)
        held += low <= 0.6 <= high
        low, high = difference_interval([b - a for a, b in zip(first, second, strict=True)])
        held_difference += low <= -0.15 <= high
    assert 0.92 <= held / 400 <= 0.98
    assert held_difference / 400 >= 0.92


def test_two_runs_are_reported_and_paired_on_their_common_tasks(tmp_path):
    path = squares(tmp_path, 5)
    old = bench.run(path, model=squarer(wrong=[0, 1, 3], cost=0.5), mode="tools", name="old")
    new = bench.run(path, model=squarer(wrong=[2]), mode="tools", limit=4, repeats=2, previews="off")
    assert (old.tokens, old.cost, old.steps, old.levels["hard"].accuracy) == (625, 2.5, 5, 0)
    assert re.search(r"easy +2/3 +66.7% +20.8% to 93.9%", cli("report", "old"))
    assert re.search(rf"2 +wrong +{new.attempts[4].session[:8]}", cli("report", "--tasks"))
    assert [run["run"] for run in json.loads(cli("list", "--json"))] == [new.run, old.run]
    assert "8/8" in cli("list")
    paired = json.loads(cli("compare", "old", new.run[:6], "--json"))
    assert [paired[key] for key in ("tasks", "first", "second", "difference")] == [4, 0.25, 0.75, 0.5]
    assert (paired["better"], paired["worse"], paired["levels"]["hard"]["difference"]) == (["0", "1", "3"], ["2"], 1)
    assert paired["changes"] == {"previews": ["values", "off"], "repeats": [1, 2]}
    assert "no more than chance" in cli("compare", "old", new.run, "--html", str(tmp_path / "both.html"))
    assert (tmp_path / "both.html").read_text().count("href=") == 13
    with pytest.raises(NotFound, match="bench list"):
        bench.report("nothing")


def test_json_stays_whole_when_a_scorer_prints(tmp_path):
    bench.run(squares(tmp_path, 1), model=squarer(), mode="tools")
    (tmp_path / "loud.py").write_text("def judge(answer, expected):\n    print(answer)\n    return False")
    assert json.loads(cli("rescore", "--scorer", f"{tmp_path}/loud.py:judge", "--json"))["wrong"] == 1


def test_a_run_can_be_unconfined_says_so_and_prints_strict_json(tmp_path, monkeypatch):
    with chat_server([cell("submit(float('nan'))")] * 2) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        flags = ("--model", "openai-chat:m", "--unconfined", "--memory-mb", 3000, "--json")
        result = stepwell("bench", "run", write_lines(tmp_path / "own.jsonl", [{"question": "?", "answer": 1}]), *flags)
    (attempt,) = json.loads(result.stdout, parse_constant=pytest.fail)["attempts"]
    options = Transcript(attempt["session"]).options
    assert (attempt["outcome"], options.sandbox.confinement, options.limits.memory_mb) == ("wrong", "unconfined", 3000)
    assert "not confined" in result.stderr


def test_what_a_model_says_is_inert_and_each_link_leads_to_its_transcript(tmp_path):
    rows = [{"id": f"../{n}\x1b[2J", "question": f"Question {n}?", "answer": 1, "level": "<i>"} for n in (1, 2)]
    model = ScriptedModel(lambda _: "<script>alert(1)</script>\x1b]0;title\x07")
    report = bench.run(write_lines(tmp_path / "own.jsonl", rows), model=model, mode="tools")
    assert "\x1b" not in CliRunner().invoke(command, ["report", "--tasks"], color=True).stdout
    open_store().remove(report.attempts[0].session)
    page = report.write_html(tmp_path / "out" / "my report.html").read_text()
    assert "<script" not in page and "<i>" not in page and "&lt;script" in page
    [link] = re.findall(r'href="(.*?)"', page)
    assert "Question 2?" in (tmp_path / "out" / link.replace("%20", " ")).read_text()
