import asyncio
import threading

from stepwell import Limits, ModelError, ScriptedModel, Transcript
from support.script import cancel_once_set, cell, prompt_of, told


def last(request):
    return request.messages[-1].text


def test_a_query_is_one_checked_completion_by_the_cheap_model(new_session):
    cheap = ScriptedModel(["plain", '```json\n{"n": 2}\n```', "many"], name="cheap")
    s = new_session(cheap_model=cheap)
    s.run("from dataclasses import dataclass\n@dataclass\nclass Count:\n    n: int")
    assert s.run("llm_query('a'), llm_query('b', output=Count)").value == "('plain', Count(n=2))"
    assert "is not an int" in s.run("llm_query('c', output=int)").error.message
    assert [(len(r.messages), tuple(r.tools)) for r in cheap.requests] == [(1, ())] * 3
    assert s.usage.requests == 3


def test_a_batch_is_ordered_bounded_and_loses_nothing_to_one_failure(new_session):
    running, peak = set(), []

    async def reply(request):
        n = int(last(request).split()[0])
        running.add(n)
        peak.append(len(running))
        await asyncio.sleep(0.05 if n % 2 else 0.02)
        running.remove(n)
        return ModelError("no luck", "request") if n == 4 else str(n * n)

    s = new_session(reply, limits=Limits(concurrency=3))
    answers = s.run("[a or str(a) for a in llm_query_batch([str(n) for n in range(1, 8)], output=int)]")
    assert answers.value == "[1, 4, 9, 'no luck', 25, 36, 49]"
    assert 1 < max(peak) <= 3


def test_queries_of_an_undone_cell_are_not_paid_for_twice(new_session):
    s = new_session(["one", "two", "three"])
    assert not s.run("a = llm_query_batch(['p', 'p'], concurrency=1)\n1 / 0").ok
    assert s.run("[llm_query('p') for _ in range(3)]").value == "['one', 'two', 'three']"
    assert s.replay().ok
    assert len(s.model.requests) == 3


def test_children_run_at_once_with_their_own_variables_and_fewer_tools(new_session):
    barrier = threading.Barrier(2, timeout=60)

    def meet() -> None:
        barrier.wait()

    def secret() -> None: ...

    parent = """
        from concurrent.futures import ThreadPoolExecutor
        mine = 1
        with ThreadPoolExecutor() as pool:
            submit(list(pool.map(lambda n: spawn('Child.', n=n, tools=[meet], output=int), (2, 3))))
    """

    def reply(request):
        if "Child." not in last(request):
            return cell(parent)
        assert "secret" not in request.system
        return cell("meet()\nassert 'mine' not in dir()\nsubmit(n * 10)")

    s = new_session(reply, tools=[meet, secret])
    result = s.ask("Go.")
    assert result.value == [20, 30]
    children = [Transcript(id) for id in result.cells[0].children]
    own = next(event.usage.tokens for event in s.transcript().events if event.kind == "model_finished")
    assert result.usage.tokens == s.usage.tokens == own + sum(child.usage.tokens for child in children)
    report = s.replay()
    assert (report.ok, report.cells, len(s.model.requests)) == (True, 3, 3)
    assert "only this session's tools" in s.run("spawn('x', tools=['other'])").error.message


def test_depth_is_limited_and_a_child_says_why_it_has_no_answer(new_session):
    def reply(request):
        return cell("submit(spawn('Deeper.'))") if len(request.messages) == 1 else cell(f"submit({last(request)!r})")

    assert "nest only 1 deep" in new_session(reply, limits=Limits(depth=1)).ask("Go.").value
    failed = new_session(["Hm.", "No idea."], limits=Limits(steps=1)).run("spawn('Count.', output=int)")
    assert (failed.error.type, "ended as limit" in failed.error.message) == ("ChildError", True)


def test_a_child_spends_the_parents_budget(new_session):
    def reply(request):
        return cell(f"x = {len(request.messages)}") if "Child." in request.messages[0].text else cell("spawn('Child.')")

    result = new_session(reply, limits=Limits(tokens=1500)).ask("Go.")
    assert result.status == "limit"
    assert 1500 <= result.usage.tokens < 2200


def test_cancel_reaches_a_child(new_session):
    waiting = threading.Event()

    async def reply(request):
        if "Child." not in last(request):
            return cell("spawn('Child.')")
        waiting.set()
        return await asyncio.sleep(60)

    s = new_session(reply)
    cancel_once_set(waiting, s)
    assert s.ask("Go.").status == "cancelled"
    assert [info.status for info in s.store.sessions(all=True)] == ["cancelled", "cancelled"]


def test_a_fresh_frame_carries_only_the_task_and_the_named_variables(new_session):
    first = """
        clutter = 1
        note('old', 'forgotten')
        double = lambda n: 2 * n
        continue_as('Second task.', double=double, total=20 + 1, text=doc, rows=rows)
        clutter = 2
    """
    replies = [cell(first), cell("text = ''"), cell("rows.append(2)"), cell("submit([double(total), text, rows])")]
    s = new_session(replies, bindings={"doc": "abc", "rows": [1], "dropped": 0})
    assert s.ask("First task.", output=list).value == [42, "abc", [1]]
    assert sorted(s.variables()) == ["double", "rows", "text", "total"]
    fresh = s.model.requests[1]
    assert len(fresh.messages) == 1
    assert all(part in last(fresh) for part in ("Second task.", "total: int = 21", "submit(value)"))
    assert not any(part in prompt_of(fresh) for part in ("First task.", "clutter", "forgotten", "dropped"))
    assert "read-only" in told(s)
    assert s.replay().ok


def test_history_is_a_read_only_list_of_all_that_happened(new_session):
    s = new_session([cell("print('out')\n1 / 0"), "Gave up."])
    s.ask("Question?")
    assert s.run("[item.kind for item in history]").value == "['question', 'reply', 'cell', 'reply']"
    assert s.run("h = history[2]\nh.stdout, h.undone, 'ZeroDivision' in h.error").value == "('out\\n', True, True)"
    assert not s.run("history[0] = 1").ok
    assert s.replay().ok
