"""A store that any release wrote opens whole. tests/fixtures/make_store.py shows what each holds."""

import tarfile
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


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole(version, tmp_path):
    with tarfile.open(FIXTURES / f"store-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = open_store(tmp_path / "store")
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
    with Session.resume(main.id, store=store, model=ScriptedModel([]), tools=[look, pay]) as s:
        assert s.proceed(approve="approve").value == [41, "paid 5"]
        assert len(list(s.transcript().requests())) == 3
        assert s.replay().divergences == []
