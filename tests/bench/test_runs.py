import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from stepwell import (
    ConfigError,
    Limits,
    Message,
    ModelError,
    ScriptedModel,
    Session,
    SessionBusy,
    Usage,
    bench,
    open_store,
)
from stepwell.models import Reply
from support.loopback import Response, Server, chat_reply
from support.suites import asked, cell, squarer, squares, write_lines

# Most of these tests are about the run, so their sessions go without a worker.
QUICK = {"mode": "tools", "limits": Limits(retries=0)}


def outcomes(report):
    return [made.outcome for made in report.attempts]


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)], ids=["killed", "ctrl-c"]
)
@pytest.mark.heavy
def test_a_run_stopped_half_way_finishes_and_no_reply_is_paid_for_twice(tmp_path, stop):
    answered, half_way = Counter(), threading.Event()

    def respond(request):
        messages = request.body["messages"]
        n, step = int(messages[1]["content"].split("Square ")[1][0]), len(messages) // 2
        if (n, step) == (1, 2) and not half_way.is_set():
            half_way.set()
            return Response(end="hang")
        answered[n, step] += 1
        return chat_reply(cell(f"x = {n} ** 2" if step == 1 else "submit(x)"))(request)

    arguments = ["bench", "run", str(squares(tmp_path, 2)), "--model", "openai-chat:m", "--concurrency", "1", "--json"]
    command = [sys.executable, "-c", "from stepwell.cli import main; main()", *arguments]
    with Server([respond] * 9) as server:
        environment = os.environ | {"OPENAI_BASE_URL": server.url}
        with subprocess.Popen(command, env=environment) as first:
            try:
                assert half_way.wait(60)
            finally:
                first.send_signal(stop)
        assert (bench.report().correct, bench.report().pending) == (1, 1)
        second = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    printed = json.loads(second.stdout)
    assert [printed[key] for key in ("run", "total", "correct", "accuracy")] == [bench.report().run, 2, 2, 1]
    assert "1 of 2 already done" in second.stderr
    assert answered == {(0, 1): 1, (0, 2): 1, (1, 1): 1, (1, 2): 1}
    assert len(open_store().sessions(all=True)) == 2


def test_a_task_is_an_ordinary_session_that_can_be_forked_and_replayed(tmp_path):
    report = bench.run(squares(tmp_path, 1), model=ScriptedModel([cell("x = 0 ** 2\nsubmit(x)")]))
    with Session.resume(report.attempts[0].session, model=ScriptedModel([])) as session, session.fork() as fork:
        assert fork.get("x") == 0
        assert session.replay().ok


def test_faults_stand_apart_from_wrong_answers_and_are_retried_on_request(tmp_path):
    replies = ["0", "7", ModelError("down", "unavailable"), ModelError("no", "refusal"), RuntimeError("bug")]
    path, model = squares(tmp_path, 5), ScriptedModel([*replies, "4", "16"])
    first = bench.run(path, model=model, concurrency=1, **QUICK)
    assert outcomes(first) == ["correct", "wrong", "fault", "unanswered", "fault"]
    assert (first.accuracy, first.faults, first.wrong, first.unanswered) == (0.2, 2, 1, 1)
    assert outcomes(bench.run(path, model=model, **QUICK)) == outcomes(first)
    again = bench.run(path, model=model, concurrency=1, retry_faults=True, **QUICK)
    assert outcomes(again) == ["correct", "wrong", "correct", "unanswered", "correct"]
    assert [made.session for made in again.attempts] == [made.session for made in first.attempts]


@pytest.mark.parametrize(("fault", "tried"), [("auth", 1), ("unavailable", 10)])
def test_a_run_stops_when_every_task_would_meet_the_same_fault(tmp_path, fault, tried):
    model = ScriptedModel(lambda _: ModelError("no good", fault))
    report = bench.run(squares(tmp_path, 12), model=model, concurrency=1, **QUICK)
    assert (report.faults, report.pending) == (tried, 12 - tried)
    assert "no good" in report.stopped


def test_a_key_in_a_foreign_error_is_not_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary-0123456789")
    report = bench.run(squares(tmp_path, 1), model=ScriptedModel([OSError("sk-canary-0123456789 is bad")]), **QUICK)
    assert report.attempts[0].reason == "OSError: *** is bad"


def test_the_cost_cap_pauses_inside_a_task_and_a_higher_one_goes_on(tmp_path):
    def reply(request):
        code = f"x = {asked(request)} ** 2" if len(request.messages) == 1 else "submit(x)"
        return Reply(Message(role="assistant", text=cell(code)), usage=Usage(cost=1.0))

    path, model = squares(tmp_path, 2), ScriptedModel(reply)
    for _ in range(2):
        capped = bench.run(path, model=model, max_cost=3, concurrency=1)
        assert (capped.correct, capped.pending, len(model.requests)) == (1, 1, 3)
        assert "cost cap of $3" in capped.stopped
    done = bench.run(path, model=model, max_cost=4)
    assert (done.correct, done.cost, len(model.requests), done.stopped) == (2, 4, 4, None)


def test_a_cost_cap_on_a_model_without_a_price_stops_the_run(tmp_path):
    report = bench.run(squares(tmp_path, 3), model=squarer(), max_cost=5, concurrency=1, **QUICK)
    assert report.pending == 2
    assert "no known price" in report.stopped


def test_concurrency_is_reached_and_bounded(tmp_path):
    active, three = [], asyncio.Barrier(3)

    async def reply(request):
        active.append(request)
        await asyncio.wait_for(three.wait(), 30)
        await asyncio.sleep(0.05)
        assert len(active) <= 3
        active.pop()
        return str(asked(request) ** 2)

    assert bench.run(squares(tmp_path, 3), model=ScriptedModel(reply), repeats=2, concurrency=3, **QUICK).correct == 6


def test_a_seed_draws_the_same_sample_and_other_tasks_or_options_make_another_run(tmp_path):
    def run(**arguments):
        return bench.run(tmp_path / "squares.jsonl", model=squarer(), **QUICK | {"limit": 2} | arguments)

    squares(tmp_path, 50)
    first, sampled = run(), run(seed=1)
    assert [made.task for made in first.attempts] == ["0", "1"] != [made.task for made in sampled.attempts]
    assert run(seed=1, concurrency=1, max_cost=9).attempts == sampled.attempts
    run(previews="off"), run(name="again")
    write_lines(tmp_path / "squares.jsonl", [{"id": n, "question": f"Square {n}!", "answer": 0} for n in (0, 1)])
    run()
    assert len(bench.runs()) == 5
    with pytest.raises(ConfigError, match="has changed"):
        bench.rescore(first.run)
    with pytest.raises(ConfigError, match="no task in common"):
        bench.compare(first.run, bench.report().run)


async def test_a_run_works_inside_an_event_loop_and_cannot_be_started_twice_at_once(tmp_path):
    path, refused = squares(tmp_path, 1), []

    def again(attempt):
        with pytest.raises(SessionBusy, match="already going on"):
            bench.run(path, model=squarer(), **QUICK)
        refused.append(attempt.task)

    assert bench.run(path, model=squarer(), on_attempt=again, **QUICK).correct == 1
    assert refused == ["0"]


def test_rescoring_uses_mended_labels_and_other_scorers_and_no_model(tmp_path):
    path, model = squares(tmp_path, 2), squarer(wrong=[1])
    assert bench.run(path, model=model, **QUICK).correct == 1
    path.write_text(path.read_text().replace('"answer": 1', '"answer": 2'))
    assert bench.rescore().correct == 2
    (tmp_path / "mine.py").write_text("def odd(answer, expected):\n    return 2 / expected == 1")
    assert outcomes(bench.rescore(scorer=f"{tmp_path}/mine.py:odd")) == ["fault", "correct"]
    assert "ZeroDivisionError" in bench.report().attempts[0].reason
    with pytest.raises(ConfigError, match="give that scorer again"):
        bench.rescore()
    assert outcomes(bench.run(path, model=model, scorer=lambda answer, expected: False, **QUICK)) == ["wrong"] * 2
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("suite", "arguments", "words"),
    [
        ("gsm9k", {}, "no suite 'gsm9k'"),
        ("longctx", {"limit": 0}, "limit must be"),
        ("longctx", {"max_cost": -1}, "max_cost must be"),
        ("longctx", {"mode": "loud"}, "mode: Input should be"),
        ("longctx", {"scorer": "exact"}, "Only the suite jsonl"),
        ("jsonl", {}, "needs a path"),
    ],
)
def test_bad_arguments_are_named(suite, arguments, words):
    with pytest.raises(ConfigError, match=words):
        bench.run(suite, model=ScriptedModel([]), **arguments)


def test_a_task_goes_on_after_its_folder_of_inputs_has_moved(tmp_path):
    write_lines(tmp_path / "old" / "notes" / "n.txt", [42])
    write_lines(tmp_path / "old" / "own.jsonl", [{"question": "Read.", "answer": 42, "files": "notes"}])
    model = ScriptedModel([ModelError("no credit", "quota"), cell("submit(int(open('notes/n.txt').read()))")])
    assert bench.run(tmp_path / "old" / "own.jsonl", model=model).faults == 1
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert bench.run(moved / "own.jsonl", model=model, retry_faults=True).correct == 1
    assert len(open_store().sessions(all=True)) == 1


def test_the_attempts_of_a_task_vote_on_one_answer(tmp_path):
    report = bench.run(squares(tmp_path, 1), model=ScriptedModel(lambda _: "0"), attempts=3, **QUICK)
    assert (report.total, report.setup.attempts, report.usage.requests) == (1, 3, 2)
