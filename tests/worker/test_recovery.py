import itertools

import pytest

from stepwell.errors import StoreError
from stepwell.worker.operations import RunCell, Step, Stop
from support.bench_top import BenchTop


async def test_a_rewind_and_a_fork_start_from_their_own_world(bench):
    await bench.ok("x = [1]; open('f', 'w').write('a')")
    early = bench.target
    await bench.ok("x.append(2); y = 1; open('f', 'w').write('b')")
    late, bench.target = bench.target, early
    assert await bench.ok("x, 'y' in globals(), open('f').read()") == "([1], False, 'a')"
    async with BenchTop(chunks=bench.chunks) as fork:
        fork.target = late
        assert await fork.ok("x, y, open('f').read()") == "([1, 2], 1, 'b')"
        assert await fork.interpreter.differing(late, late.manifest) == []
        assert {"x", "f"} <= {
            name.removeprefix("file:") for name in await fork.interpreter.differing(late, early.manifest)
        }


async def test_what_cannot_be_pickled_is_rebuilt_without_repeating_an_effect(bench):
    bench.reset({"ticket": itertools.count(10).__next__})
    await bench.ok(
        "start = ticket(); gen = (start + i for i in range(9))\nwith open('log', 'a') as f: f.write('x')",
        "first = next(gen)",
        "other = ticket()",
    )
    restored = await bench.restart()
    assert restored.lost == () and "`gen`" in restored.notices[0]
    assert await bench.ok("next(gen), first, other, open('log').read()") == "(11, 10, 11, 'x')"
    assert len(bench.calls) == 2


async def test_a_generator_that_an_undone_cell_advanced_is_put_back_or_named(bench):
    await bench.ok("gen = (i for i in range(9)); next(gen)")
    failed = await bench.run("next(gen); 1/0")
    assert await bench.ok("next(gen)") == "1" or "gen" in " ".join(failed.notices)


async def test_rebuilding_one_value_does_not_disturb_another(bench):
    await bench.ok("a = (i for i in range(9)); b = (i for i in range(9))", "next(a), next(b)", "next(b)")
    before = bench.target
    await bench.ok("next(a)")
    bench.target = before
    assert await bench.ok("next(a), next(b)") == "(1, 2)"


@pytest.mark.parametrize("mishap", ["1/0", "os._exit(1)"])
async def test_what_cannot_be_rebuilt_is_named_with_its_cell(bench, tmp_path, mishap):
    (tmp_path / "mood").write_text("good")
    bench.change(inputs={"mood": tmp_path / "mood"})
    await bench.ok("import os; k = 1; fine = (i for i in [4])", "gen = (i for i in range(9))")
    await bench.ok(f"if open('mood').read() == 'bad': {mishap}\nnext(gen)")
    cell = bench.target.id
    (tmp_path / "mood").write_text("bad")
    restored = await bench.restart()
    assert restored.lost == ("gen",)
    assert any("`gen` is lost" in notice and cell in notice for notice in restored.notices)
    outcome = await bench.run("k, next(fine), 'gen' in globals()")
    assert (outcome.output.value, outcome.commit.variables["gen"]) == ("(1, 4, False)", None)
    assert (await bench.restart()).lost == ()


async def test_a_damaged_snapshot_falls_back_on_replay_and_is_whole_again(bench):
    await bench.ok("import os; unique = os.urandom(8)", "big = list(range(50_000))", "big.append(unique)", "z = 1")
    unique = await bench.get("unique")
    bench.chunks.data.clear()
    restored = await bench.restart()
    assert restored.lost == () and "replay" in restored.notices[0] and "`big`" in restored.notices[0]
    assert await bench.ok("len(big), z") == "(50001, 1)"
    assert await bench.get("unique") == unique
    assert (await bench.restart()).notices == ()


async def test_a_value_that_no_longer_loads_costs_no_other_and_runs_no_other_cell(bench):
    await bench.ok("open('m.py', 'w').write('class Box: pass')", "import os; first, last = [os.urandom(8)], 1")
    await bench.ok("import m; box = m.Box(); box.data = data = [os.urandom(8)]; del m", "last = os.urandom(8)")
    await bench.ok("os.remove('m.py')")
    before = await bench.ok("first, data, last")
    restored = await bench.restart()
    assert await bench.ok("first, data, last") == before
    assert "1 cell ran again" in restored.notices[0] and "`data`" not in " ".join(restored.notices)
    assert restored.lost == ("box",)


async def test_a_given_value_whose_chunks_are_gone_is_named(bench):
    await bench.assign(text="t" * 50_000, small=1)
    await bench.ok("n = len(text)")
    bench.chunks.data.clear()
    assert (await bench.restart()).lost == ("text",)
    assert await bench.ok("n, small") == "(50000, 1)"


async def test_a_snapshot_that_kills_its_worker_does_not_end_the_session(bench):
    # With a `__del__`, it is not loaded on trial.
    bomb = "import array, os\nclass Bomb(array.array):\n def __del__(self): pass\n"
    bomb += " def __reduce_ex__(self, _): return os._exit, (3,)"
    await bench.ok(bomb, "k = 1", "b = Bomb('b')")
    assert "replay" in (await bench.restart()).notices[0]
    assert await bench.ok("k, type(b).__name__") == "(1, 'Bomb')"


async def test_a_full_store_loses_only_the_cell(bench, monkeypatch):
    def full(data):
        raise StoreError("the disk is full")

    await bench.ok("k = 1")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(bench.chunks, "put", full)
        await bench.run("k = bytes(10**6)")
    assert await bench.ok("k") == "1"


async def test_a_rebuild_leaves_unrelated_live_values_alone(bench):
    await bench.ok("import os; gen = (i for i in range(9))", "late = (i for i in [os.urandom(8)]); mark = id(late)")
    before = bench.target
    await bench.ok("next(gen)")
    bench.target = before
    outcome = await bench.run("next(gen), id(late) == mark")
    assert outcome.output.value == "(0, True)"
    assert "late" not in " ".join(outcome.notices)


async def test_a_rebuild_also_makes_what_its_cells_needed(bench):
    await bench.ok("a = (i for i in range(9))", "b = (i for i in range(9))", "next(b), next(a)", "del b")
    assert (await bench.restart()).lost == ()
    assert await bench.ok("next(a)") == "1"


@pytest.mark.parametrize("place", [":memory:", "data.db"])
async def test_a_rebuilt_connection_holds_each_row_once(bench, place):
    insert = "with db: db.execute('insert into t values (1)')"
    await bench.ok(f"import sqlite3; db = sqlite3.connect({place!r}); db.execute('create table t (n)')", insert, insert)
    await bench.restart()
    assert await bench.ok(insert, "db.execute('select count(*) from t').fetchone()") == "(3,)"


async def test_an_item_of_history_is_saved_like_any_dict(bench):
    bench.reset({"history": lambda *at: {"calls": []} if at else 1})
    await bench.ok("item = history[0]; calls = item.calls", "calls.append(1)", "item['more'] = 2")
    await bench.restart()
    assert await bench.ok("item, item.calls is calls") == "({'calls': [1], 'more': 2}, True)"


async def test_a_rebuild_repeats_a_failed_cell_that_later_cells_built_on(bench):
    await bench.ok("import hashlib; db = hashlib.md5(); gen = (i for i in range(9)); xs = []")
    code = "db.update(b'a'); xs.append(next(gen)); 1/0"
    assert "`db`" in " ".join((await bench.run(code)).notices)
    await bench.ok("db.update(bytes(next(gen)))")
    first, last = bench.target.steps()
    failed = last.delta["live:0:db"].meta["steps"][1]
    bench.change(steps=lambda: [first, Step(failed, RunCell(code, "undo", lambda: None), {}, undone=True), last])
    assert (await bench.restart()).lost == ()
    assert await bench.ok("db.digest() == hashlib.md5(b'a\\0').digest(), next(gen), xs") == "(True, 2, [])"


async def test_a_rewind_takes_back_what_a_failed_cell_did_to_a_live_value(bench):
    await bench.ok("gen = (i for i in range(9))")
    early = bench.target
    await bench.ok("k = 1")
    await bench.run("next(gen); 1/0")
    bench.target = early
    assert await bench.ok("next(gen)") == "0"


@pytest.mark.parametrize("ending", ["pause()", "raise MemoryError"])
async def test_a_cell_that_is_cut_short_leaves_no_trace_in_a_live_value(bench, ending):
    bench.reset({"pause": lambda: Stop(commit=False)})
    await bench.ok("gen = (i for i in range(9))")
    assert (await bench.run(f"next(gen); {ending}")).notices == ()
    assert await bench.ok("next(gen)") == "0"


async def test_a_rebuild_that_comes_out_otherwise_says_so(bench):
    await bench.ok("import os; key = os.urandom(8); gen = (byte for byte in key)")
    assert "Check `gen`" in (await bench.restart()).notices[1]


async def test_a_rebuild_computes_the_values_of_dropped_snapshots_that_it_needs(bench):
    await bench.ok("big = list(range(50_000))", "big.append(1)", "gen = (i for i in [len(big)])", "del big")
    bench.chunks.data.clear()
    assert (await bench.restart()).lost == ()
    assert await bench.ok("next(gen), 'big' in globals()") == "(50001, False)"


async def test_a_class_that_cannot_be_pickled_is_rebuilt_like_any_live_value(bench):
    await bench.ok("gen = (i for i in range(9))", "class C: steps = (n for n in 'ab')", "c = C()")
    await bench.ok("C.n = 1")
    early = bench.target
    await bench.ok("C.n = 2")
    assert (await bench.restart()).notices[0].startswith("Rebuilt `gen`, `C`,")
    assert await bench.ok("c.n, isinstance(c, C)") == "(2, True)"
    assert "`C` cannot be saved" in (await bench.run("C.n = 3; 1/0")).notices[0]
    bench.target = early
    assert await bench.ok("c.n, isinstance(c, C), next(gen)") == "(1, True, 0)"
