"""A store that any release wrote opens whole. The scripts in tests/fixtures show what each holds."""

import sys
import tarfile
from importlib.metadata import version as version_of
from itertools import product
from pathlib import Path

import pytest

from stepwell import Profile, ScriptedModel, Session, open_store, tool
from stepwell.store.layout import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"


def look() -> int:
    raise AssertionError("this call is in the log")


@tool(approval=True)
def pay(amount: int) -> str:
    return f"paid {amount}"


def unpacked(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return open_store(folder / "store")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole(version, tmp_path):
    store = unpacked(f"store-{version}", tmp_path)
    [main] = store.sessions(labels={"fixture": "main"})
    [fork] = [info for info in store.sessions() if info.forked_from]
    assert (main.title, main.status, len(store.sessions(all=True))) == ("How many units?", "paused", 3)
    assert store.sql("SELECT count(*) FROM cells WHERE code = 'left_behind = True'").rows == [(1,)]
    assert [memory.key for memory in Profile("team", store=store).memories()] == ["year"]

    with Session.resume(fork.id, store=store) as s:
        assert (s.result.value, s.get("forked"), s.get("doc")) == (108, True, "text")
        state = s.run("isinstance(rate, Rate), rate.percent, alias is series, next(numbers), open('report.txt').read()")
        assert state.value == "(True, 7, True, 1, 'kept')"
        assert s.get("sales").to_dict("list") == {"region": ["north", "south"], "units": [3, 5]}
        if version >= 2:
            assert s.run("large.index(7) >> 20, len(large) >> 20").value == "(40, 65)"
        assert not [notice for notice in s.notices if "`numbers`" not in notice]
    with Session.resume(main.id, store=store, model=ScriptedModel([]), tools=[look, pay]) as s:
        assert s.proceed(approve="approve").value == [41, "paid 5"]
        assert len(list(s.transcript().requests())) == 3
        assert s.replay().divergences == []


def test_cells_that_were_logged_without_their_reads_can_be_traced_and_edited(tmp_path):
    store = unpacked("store-1", tmp_path)
    [fork] = [info for info in store.sessions() if info.forked_from]
    with Session.resume(fork.id, store=store) as s:
        lineage = s.why()
        assert (lineage.inputs, s.result.computed, s.stale()) == (("sales.csv",), True, {})
        assert "forked" not in "".join(cell.code for cell in lineage.cells)
        [turn] = s.edit(lineage.cells[0].checkpoint, lineage.cells[0].code + ".head(1)").turns
        assert (turn.before, turn.after) == (108, 103)


def test_connections_that_an_earlier_version_could_not_save_are_rebuilt(tmp_path):
    with Session.resume(store=unpacked("connections-bb0a56b", tmp_path)) as s:
        results = "con.execute('select * from t'), memory.sql('from u'), disk.sql('from w')"
        assert (
            s.run(f"[it.fetchall() for it in ({results})], lock.locked()").value == "([[(1,)], [(2,)], [(3,)]], False)"
        )


@pytest.mark.parametrize(
    ("commit", "name"),
    [*product(["bb0a56b", "277a801"], ["objects", "frames"]), ("bb0a56b", "code")],
)
def test_stored_values_load_and_no_old_cell_runs_again(commit, name, tmp_path):
    """If this fails after a move in stepwell_sandbox, add the old name to snapshot/old_names.py."""
    if name == "code" and sys.version_info[:2] != (3, 11):
        pytest.skip("bytecode loads only in the Python version that wrote it")
    if name == "frames" and version_of("pandas").startswith("2."):
        pytest.skip("pandas 2 does not read the pickles of pandas 3")
    store = unpacked(f"values-{commit}", tmp_path)
    [session] = store.sessions(labels={"fixture": name})
    [(code, printed)] = store.sql(
        f"SELECT code, stdout FROM cells WHERE session = '{session.id}' ORDER BY seq DESC LIMIT 1"
    ).rows
    with Session.resume(session.id, store=store, model=ScriptedModel([])) as s:
        cell = s.run(code)
        assert (cell.error, cell.stdout) == (None, printed)
        assert not [notice for notice in s.notices if "refuse" not in notice]
