import asyncio

import pytest

from stepwell.errors import StoreError, TransferError
from stepwell.schema.settings import Limits
from stepwell.worker.operations import Raise, Stop
from support.bench_top import BenchTop


def submit(value):
    return Stop(commit=True)


SWALLOWERS = {
    "except Exception": "try: submit(7)\nexcept Exception: submit(0)\nx = 2",
    "bare except": "try: submit(7)\nexcept: x = 2",
    "endless retry": "while True:\n try: submit(7)\n except BaseException:\n  x = 2",
    "nested handlers": "def f():\n try:\n  try: submit(7)\n  except: pass\n except: return 2\n"
    "try: x = f()\nexcept: x = 3",
    "suppress": "import contextlib\nwith contextlib.suppress(BaseException): submit(7)\nx = 2",
    "finally": "while True:\n try:\n  try: submit(7)\n  finally: 1/0\n except Exception: x = 2",
    "second submit": "try: submit(7)\nfinally: submit(0)",
    "in exec": "exec('try: submit(7)\\nexcept: x = 2')",
    "in a thread": "import threading, time; threading.Thread(target=submit, args=(7,)).start()\ntime.sleep(60); x = 2",
    "in a task": "import asyncio\nasync def f(): submit(7)\nawait asyncio.gather(f(), return_exceptions=True)\nx = 2",
}


@pytest.mark.parametrize("code", SWALLOWERS.values(), ids=SWALLOWERS)
async def test_a_stop_ends_the_cell_whatever_it_catches(bench, code):
    bench.reset({"submit": submit})
    outcome = await bench.run("x = 1\n" + code)
    assert (outcome.output.error, outcome.output.stderr) == (None, "")
    assert bench.calls == [("submit", (7,), {})]
    assert await bench.ok("x") == "1"


async def test_a_stop_lets_with_and_finally_clean_up(bench):
    bench.reset({"submit": submit})
    await bench.ok(
        "with open('a', 'w') as a:\n a.write('A'); b = open('b', 'w'); b.write('B')\n"
        " try: submit(1)\n except: b.write('no')\n finally:\n  b.close()"
    )
    assert await bench.ok("a.closed, b.closed, open('a').read(), open('b').read()") == "(True, True, 'A', 'B')"


async def test_a_stop_without_commit_undoes_the_cell_but_lets_begun_calls_finish(bench):
    begun, finished = asyncio.Event(), []

    async def slow():
        begun.set()
        finished.append(await asyncio.sleep(0.05, True))

    async def pause():
        await begun.wait()
        return Stop(commit=False)

    bench.reset({"slow": slow, "pause": pause})
    outcome = await bench.run(
        "import threading; x = 1; threading.Thread(target=slow).start(); pause()", on_error="keep"
    )
    assert (outcome.commit, outcome.output.error, finished) == (None, None, [True])
    assert "x" in outcome.undone


async def test_calls_from_threads_run_at_once(bench):
    barrier = asyncio.Barrier(8)

    async def meet(number):
        await barrier.wait()
        return number

    bench.reset({"meet": meet})
    await bench.ok("from concurrent.futures import ThreadPoolExecutor")
    code = "with ThreadPoolExecutor(8) as p: r = list(p.map(meet, range(64)))\nr"
    assert await bench.ok(code) == str(list(range(64)))


async def test_a_hosts_refusal_is_an_exception_in_the_cell(bench):
    bench.reset({"fail": lambda kind: Raise(kind, "no")})
    await bench.ok("try: fail('LookupError')\nexcept LookupError: pass")
    await bench.ok("try: fail('ToolError')\nexcept Exception as e: kept = e")
    for kind in ("ToolError", "SystemExit", "UnicodeDecodeError"):
        error = (await bench.run(f"fail({kind!r})")).output.error
        assert (error.type, error.message) == (kind, "no")
    await bench.restart()
    assert await bench.ok("kept") == "ToolError('no')"


async def test_a_host_that_breaks_undoes_the_cell_and_raises(bench):
    def broken():
        raise StoreError("the disk is full")

    bench.reset({"broken": broken})
    with pytest.raises(StoreError):
        await bench.run("x = 1; broken()")
    assert await bench.ok("'x' in globals()") == "False"


async def test_a_variable_can_shadow_a_function_and_hold_one(bench):
    bench.reset({"note": lambda: 5})
    await bench.ok("held = [note, display]; note = 'mine'")
    await bench.restart()
    assert await bench.ok("note, held[0]()") == "('mine', 5)"
    assert await bench.ok("del note", "note()") == "5"


async def test_history_is_a_lazy_sequence(bench):
    items = [{"code": f"c{at}", "calls": [{"name": "f"}]} for at in range(5)]
    bench.reset({"history": lambda *at: items[at[0]] if at else len(items)})
    assert await bench.ok("history[-1].calls[0].name") == "'f'"
    assert [args for _, args, _ in bench.calls if args] == [(4,)]
    assert await bench.ok("[item['code'] for item in history[1:3]], len(list(history))") == "(['c1', 'c2'], 5)"
    assert (await bench.run("history[5]")).output.error.type == "IndexError"


async def test_output_types_go_as_schemas_and_come_back_typed(bench):
    bench.reset(
        {
            "llm_query": lambda prompt, output: {"n": 1},
            "llm_query_batch": lambda prompts, **_: [{"value": {"n": 2}}, {"error": "down"}, {"value": {}}],
            "spawn": lambda task, **_: [1],
        }
    )
    await bench.ok("from dataclasses import dataclass\n@dataclass\nclass A:\n n: int")
    assert await bench.ok("llm_query('p', A)") == "A(n=1)"
    assert bench.calls[0][2]["output"]["properties"]["n"]["type"] == "integer"
    output = (await bench.run("r = llm_query_batch(iter('abc'), A); r[:2], [bool(a) for a in r]")).output
    assert output.value == "([A(n=2), QueryError('down')], [True, False, False])"
    assert "2 of 3" in output.stderr
    assert await bench.ok("spawn('t', {'a': 1}, b=2, tools=[llm_query, 'x'], output=set[int])") == "{1}"
    assert bench.calls[-1][2] | {"output": 0} == {
        "variables": {"a": 1, "b": 2},
        "tools": ["llm_query", "x"],
        "output": 0,
    }


async def test_values_are_set_and_got(bench):
    value = {"big": 2**70, "bytes": bytes(range(256)) * 20_000}
    await bench.assign(v=value, w=1)
    assert await bench.get("v") == value
    assert (await bench.assign(removed=["w"])).commit.variables == {"w": None}
    await bench.ok("gen = (i for i in ())")
    with pytest.raises(TransferError, match="generator"):
        await bench.get("gen")
    with pytest.raises(TransferError, match="no such variable"):
        await bench.get("gem")


async def test_calls_and_values_are_limited():
    functions = {"echo": lambda value: value, "big": lambda: bytes(2 << 20)}
    async with BenchTop(limits=Limits(calls_per_cell=3, value_mb=1, code_chars=80), functions=functions) as bench:
        error = (await bench.run("while True:\n try: echo(1)\n except: pass", on_error="keep")).output.error
        assert (error.type, len(bench.calls)) == ("LimitError", 3)
        assert "code_chars=80" in (await bench.run("1" * 81)).output.error.message
        await bench.ok("b = bytes(2 << 20)")
        for code in ("echo(b)", "big()"):
            assert "value_mb=1" in (await bench.run(code)).output.error.message
        for transfer in (bench.get("b"), bench.assign(c=bytes(2 << 20))):
            with pytest.raises(TransferError, match="value_mb=1"):
                await transfer
