import os
import shutil
import signal
from datetime import timedelta

import pytest

from stepwell import ConfigError, NotFound, Sandbox, Session, StoreError, open_store
from support.script import assert_append_only, cell, in_new_process, told


def kill_worker(session):
    os.kill(session._runtime.executor.interpreter.pid, signal.SIGKILL)


def test_a_new_process_gets_conversation_and_variables_without_running_old_cells(new_session):
    code = """
        import math, time, pandas as pd
        from dataclasses import dataclass
        @dataclass
        class P:
            x: int
        p, df, rate, stamp = P(3), pd.DataFrame({'a': [1, 2]}), 1, time.time_ns()
        price = lambda: 100 * rate
        submit(stamp)
    """
    s = new_session([cell(code)])
    stamp = s.ask("Set up.").value
    s.close()
    program = """
        import sys
        from stepwell import ScriptedModel, Session
        model = ScriptedModel(["Yes."])
        with Session.resume(sys.argv[1][:8], model=model) as s:
            print(s.head, s.run("rate = 2\\nprice(), math.sqrt(4), isinstance(p, P), int(df.a.sum()), stamp").value)
            s.ask("Still there?")
            print(model.requests[0].messages[0].text)
    """
    assert in_new_process(program, s.id).splitlines() == [f"{s.head} (200, 2.0, True, 3, {stamp})", "Set up."]


def test_rewind_brings_back_everything_and_destroys_no_branch(new_session):
    s = new_session(["One.", "Two.", "Other."])
    s.run("xs = [1]\nopen('f.txt', 'w').write('first')")
    early = s.ask("First?").checkpoint
    s.run("xs.append(2)\nlater = 1\nopen('f.txt', 'w').write('second')\nopen('g.txt', 'w').close()")
    late = s.ask("Second?").checkpoint
    s.rewind(early)
    assert (s.head, s.files(), s.run("xs, open('f.txt').read()").value) == (early, ["f.txt"], "([1], 'first')")
    s.ask("Instead?")
    assert_append_only([s.model.requests[0], s.model.requests[2]])
    assert "Two." not in [message.text for message in s.messages]
    s.rewind(late[:10])
    s.close()
    again = new_session(resume=s.id)
    assert (again.head, again.get("xs"), again.files()) == (late, [1, 2], ["f.txt", "g.txt"])
    assert (again.messages[-1].text, again.usage.steps) == ("Two.", 3)
    assert sum(not point.on_path for point in again.transcript().checkpoints()) == 3
    with pytest.raises(NotFound, match="no checkpoint"):
        again.rewind("nowhere")


def test_forks_run_side_by_side_and_outlive_their_parent(new_session):
    s = new_session([cell("xs = [1]"), cell("xs.append(2)\nsubmit(xs)"), cell("submit(xs + [9])")])
    result = s.ask("Go.")
    with s.fork(result.cells[0].checkpoint) as other:
        assert other.status == "interrupted"
        assert other.proceed().value == [1, 9]
        assert s.get("xs") == [1, 2]
    s.close()
    s.store.remove(s.id)
    s.store.gc()
    assert new_session(resume=other.id).get("xs") == [1]


def test_a_place_inside_a_cell_is_no_checkpoint(new_session):
    s = new_session()
    s.run("1")
    inside = next(event.id for event in s.transcript().events if event.kind == "cell_started")
    with pytest.raises(NotFound, match="inside a cell"):
        s.fork(inside)


def test_errors_undo_a_cell_unless_told_to_keep(new_session):
    s = new_session(variables={"xs": []})
    assert s.run("xs.append(1)\n1 / 0").undone
    assert not s.run("xs.append(2)\n1 / 0", on_error="keep").undone
    kill_worker(s)
    assert s.get("xs") == [2]
    assert s.replay().ok


def test_what_cannot_be_pickled_is_rebuilt_against_recorded_effects(new_session):
    fetched = []

    def fetch() -> list:
        fetched.append(1)
        return [5, 6, 7]

    s = new_session(tools=[fetch])
    s.run("numbers = (n for n in fetch())\nopen('log', 'a').write('once')")
    s.run("next(numbers)")
    s.close()
    again = new_session(resume=s.id)
    assert (again.run("next(numbers), open('log').read()").value, fetched) == ("(6, 'once')", [1])
    assert "not passed in tools=" in again.run("fetch()").error.message


def test_what_is_lost_is_named_to_the_user_and_the_model(new_session, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "n").write_text("3")
    s = new_session(files=[tmp_path / "folder"])
    assert s.run("kept = 1\nnumbers = (n for n in range(int(open('folder/n').read())))").ok
    s.close()
    (tmp_path / "folder" / "n").unlink()
    again = new_session(["I see."], resume=s.id)
    assert "numbers" in " ".join(again.notices)
    assert list(again.variables()) == ["kept"]
    again.ask("Go.")
    assert "numbers" in told(again)


def test_a_damaged_snapshot_falls_back_on_replay_and_says_so(new_session):
    s = new_session()
    s.run("big = list(range(100_000))")
    s.close()
    for path in (s.store.path / "chunks").rglob("*"):
        if path.is_file():
            path.write_bytes(b"damaged")
    again = new_session(resume=s.id)
    assert again.run("sum(big)").value == "4999950000"
    assert "big" in " ".join(again.notices)


def test_a_failed_write_raises_and_the_cell_did_not_happen(new_session, monkeypatch):
    s = new_session(variables={"xs": []})

    def full(events):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(s._runtime.journal.writer, "append", full)
        with pytest.raises(StoreError, match="full"):
            s.run("xs.append(1)")
    assert s.variables()["xs"].preview == "[]"
    assert s.run("xs.append(2)\nxs").value == "[2]"
    s.close()
    assert new_session(resume=s.id).get("xs") == [2]


@pytest.fixture
def sales(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("units\n1\n2\n")
    return path


def test_replay_calls_nothing_and_reports_only_real_differences(new_session, sales):
    def rate() -> int:
        rates.append(1)
        return 10

    rates = []
    code = "import random\ntotal = sales.units.sum() * rate()\nsame = {'a', 'b'}, random.random()\nprint(object())"
    s = new_session([cell(code), cell("submit('x')"), cell("submit(total)")], data=sales, tools=[rate])
    assert s.ask("Total?", output=int).value == 30
    assert (s.replay().ok, rates, len(s.model.requests)) == (True, [1], 3)
    quiet, loud = s.run("import time\nnow = [time.time_ns()]"), s.run("print(time.time_ns())")
    sales.write_text("units\n7\n")
    found = [(divergence.kind, divergence.checkpoint) for divergence in s.replay().divergences]
    assert [kind for kind, _ in found] == ["input", "variables", "output"]
    assert [checkpoint for _, checkpoint in found[1:]] == [quiet.checkpoint, loud.checkpoint]


def test_replay_on_next_months_file_makes_a_new_session_without_a_model(new_session, sales, tmp_path):
    s = new_session([cell("1 / 0"), cell("total = sales.units.sum()\nsubmit(total)")], data=sales)
    s.ask("Total?")
    (tmp_path / "february.jsonl").write_text('{"units": 40}\n{"units": 2}\n')
    (tmp_path / "march.csv").write_text("count\n1\n")
    report = s.replay(data=tmp_path / "february.jsonl")
    assert (report.ok, report.answers) == (True, [42])
    with Session.resume(report.session) as february:
        assert (february.get("total"), february.replay().ok, s.get("total")) == (42, True, 3)
    assert "units" in s.replay(data={"sales": tmp_path / "march.csv"}).divergences[0].detail
    with pytest.raises(ConfigError, match="matches no input"):
        s.replay(data={"costs": sales})


def test_a_resumed_session_reads_its_inputs_as_they_were(new_session, sales):
    s = new_session(files=sales)
    s.close()
    sales.write_text("changed")
    again = new_session(resume=s.id)
    assert again.run("open('sales.csv').read()").value == repr("units\n1\n2\n")
    assert "has changed" in again.notices[0]


def test_a_session_from_another_store_grants_itself_nothing(new_session, sales, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    (private / "canary").write_text("secret")
    s = new_session(data=sales, files=private, sandbox=Sandbox(read=[str(private)], confinement="unconfined"))
    s.close()
    s.store.pack(s.id, tmp_path / "packed")
    shutil.move(sales, tmp_path / "moved")
    open_store(tmp_path / "other").merge(tmp_path / "packed")
    there = new_session(resume=s.id, store=tmp_path / "other")
    assert there.run("len(sales), len(open('sales.csv').read())").value == "(2, 10)"
    assert not there.run("open('private/canary').read()").ok
    assert there.run(f"open({str(private / 'canary')!r}).read()").error.type == "PermissionError"


def test_a_path_into_the_workspace_survives_a_resume_and_a_replay(new_session):
    s = new_session()
    s.run("import os, pathlib\npaths = [pathlib.Path.cwd() / 'f']\nname = os.path.abspath('f')\nprint(name)")
    s.run("paths[0].write_text('here')")
    s.close()
    again = new_session(resume=s.id)
    assert again.run("paths[0].read_text(), os.path.exists(name)").value == "('here', True)"
    assert again.replay().divergences == []


def test_replay_overlooks_when_a_file_was_written_but_not_what_it_holds(new_session):
    s = new_session()
    s.run("""
        import gzip, os, zipfile
        def write(name, text):
            noise = os.urandom(5)
            with zipfile.ZipFile(f'{name}.xlsx', 'w') as book:
                book.writestr(zipfile.ZipInfo('sheet', (1980 + noise[0] % 99, 1, 1, 0, noise[1] % 60, 0)), text)
                book.writestr('docProps/core.xml', noise)
            open(f'{name}.gz', 'wb').write(gzip.compress(text.encode(), mtime=int.from_bytes(noise[:3])))
            open(f'{name}.pdf', 'w').write(f'%PDF /CreationDate (D:{noise.hex()}) {text}')
            open(f'{name}.svg', 'w').write(f'<?xml?><svg id="p{noise.hex()}">{text}</svg>')
        write('same', 'text')
        write('other', os.urandom(8).hex())
        print('x' * 10**6)
    """)
    (divergence,) = s.replay().divergences
    assert divergence.detail.endswith(": other.gz, other.pdf, other.svg, other.xlsx")


def test_replay_follows_what_failed_cells_left_in_a_live_value(new_session, sales):
    s = new_session(files=sales)
    s.run("numbers = (n for n in range(9))")
    s.run("next(numbers); 1 / 0")
    kill_worker(s)
    s.run("next(numbers); 1 / 0")
    assert s.run("first = next(numbers)\nfirst").value == "1"
    assert s.replay().divergences == []
    assert new_session(resume=s.replay(data=sales).session).get("first") == 1


def test_replay_says_what_it_cannot_compare_after_gc(new_session):
    s = new_session()
    s.run("import os\nsame, noise = list(range(9999)), os.urandom(9999)")
    s.run("del same, noise")
    s.close()
    s.store.gc(snapshots_older_than=timedelta(0))
    (notice,) = new_session(resume=s.id).replay().notices
    assert ": noise may differ" in notice


def test_a_damaged_chunk_is_healed_for_good(new_session):
    s = new_session()
    s.run("import os\nsame, noise = list(range(9999)), os.urandom(9999)")
    s.close()
    for path in (s.store.path / "chunks").iterdir():
        path.write_bytes(b"damaged")
    with Session.resume(s.id) as again:
        again.run("1")
        notices, noise = again.notices, again.get("noise")
    assert "If `noise` came from the clock or from chance" in notices[0]
    last = new_session(resume=s.id)
    assert (last.notices, last.get("noise"), len(last.get("same"))) == (notices, noise, 9999)


def test_what_a_failed_cell_did_to_a_generator_survives_a_resume(new_session):
    s = new_session()
    s.run("numbers = (n for n in range(9))")
    assert s.run("next(numbers); 1 / 0").undone
    s.run("next(numbers)")
    s.close()
    assert new_session(resume=s.id).run("next(numbers)").value == "2"


def test_cycles_are_collected_in_a_new_worker_and_after_a_restore(new_session):
    s = new_session()
    first = s.run("import gc\ngc.isenabled()")
    assert first.value == "True"
    s.run("x = 1")
    s.rewind(first.checkpoint)
    assert s.run("gc.isenabled()").value == "True"
