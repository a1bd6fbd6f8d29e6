"""Scripts of some of a session's cells."""

import runpy

import numpy as np
import pytest

from stepwell import InputError
from stepwell.export.cut import script_of


def test_a_cut_script_holds_what_its_cells_need_and_nothing_else(new_session, tmp_path, monkeypatch):
    def rate(year: int) -> int:
        return year - 2000

    (tmp_path / "sales.csv").write_text("n\n1\n2\n")
    (tmp_path / "notes.txt").write_text("first")
    given = {"bonus": 100, "unused": 1, "wide": np.arange(50_000)}
    s = new_session(data=[tmp_path / "sales.csv"], files=[tmp_path / "notes.txt"], variables=given, tools=[rate])
    s.run("plain = 6 * 7")
    s.run("total = int(sales.n.sum()) + bonus")
    s.run("found = [open('notes.txt').read(), rate(2026), int(wide[-1])]")
    (tmp_path / "notes.txt").write_text("changed since")
    load, plain, total, found = s.transcript().cells

    def script(*cells):
        (tmp_path / "cut.py").write_text(text := script_of(s.transcript()._view, s.store, cells))
        return text

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert script(plain) == "plain = 6 * 7\n"
    assert script(load, total).split("\n\n") == [
        "from stepwell.export.runtime import load_table",
        f'sales = load_table("{tmp_path}/sales.csv")',
        "bonus = 100",
        "total = int(sales.n.sum()) + bonus\n",
    ]
    assert len(script(found)) < 2000
    assert runpy.run_path("../cut.py")["found"] == ["first", 26, 49_999]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="in another folder"):
        runpy.run_path("cut.py")
    assert (tmp_path / "notes.txt").read_text() == "changed since"
