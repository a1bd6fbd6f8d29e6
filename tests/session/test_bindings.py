import os

import pytest

from stepwell import ConfigError, Lazy, TransferError
from support.script import cell, prompt_of


def stored_bytes(session):
    return sum(path.stat().st_size for path in (session.store.path / "chunks").rglob("*") if path.is_file())


def test_a_binding_is_shown_by_name_type_and_size_and_cannot_be_changed(new_session):
    s = new_session(["Seen."], bindings={"rows": [["confidential"]]})
    s.ask("Go.")
    prompt = prompt_of(s.model.requests[0])
    assert "Read-only variables, already loaded; use them by name:\nrows: list, 1 item" in prompt
    assert "confidential" not in prompt
    for code in (
        "rows = 1",
        "del rows",
        "rows[0].append(1)",
        "inner = rows[0]\ninner.clear()",
        "globals()['rows'] = 1",
    ):
        failed = s.run(f"other = 1\n{code}", on_error="undo")
        assert "rows" in failed.error.message, code
        assert (s.get("rows"), list(s.variables())) == ([["confidential"]], ["rows"])
    with pytest.raises(ConfigError, match="read-only"):
        s.set("rows", 2)


def test_a_binding_is_stored_once(new_session):
    text = os.urandom(2_000_000).hex()
    s = new_session(bindings={"text": text})
    for n in range(3):
        assert s.run(f"part{n} = text[:5]").ok
    s.close()
    assert new_session(resume=s.id, bindings={"text": text}).run("len(text)").value == "4000000"
    assert stored_bytes(s) < 1.1 * len(text)


def test_a_bad_batch_is_refused_whole(new_session):
    def lookup() -> None: ...

    s = new_session(bindings={"a": 1}, tools=[lookup])
    head = s.head
    for name in ("a", "history", "lookup", "not a name", "class"):
        with pytest.raises(ConfigError, match=name):
            s.bind(fresh=1, **{name: 2})
    with pytest.raises(TransferError, match="object"):
        s.bind(fresh=1, odd=object())
    with pytest.raises(ConfigError, match="already bound"):
        s.ask("Go.", bindings={"fresh": 1, "a": 2})
    assert (s.head, list(s.variables())) == (head, ["a"])


def test_a_binding_displaces_a_variable_also_after_a_restore(new_session):
    s = new_session()
    s.run("a = 'mine'\nb = 'mine'")
    s.bind(a=1)
    s.close()
    again = new_session(resume=s.id, bindings={"b": 2})
    assert again.run("a, b").value == "(1, 2)"
    assert not again.run("b = 3").ok


def test_a_lazy_binding_is_loaded_once_on_first_use(new_session):
    loads = []
    lazy = {"logs": Lazy(lambda: loads.append(1) or "abc", "a year of logs"), "broken": Lazy(lambda: 1 / 0)}
    s = new_session(["Seen."], bindings=lazy)
    s.ask("Go.")
    assert "logs: a year of logs" in prompt_of(s.model.requests[0])
    assert s.run("print('logs')").ok
    assert loads == []
    assert not s.run("logs.upper()\n1 / 0").ok
    assert s.run("len(logs)").value == "3"
    assert "loading broken failed: ZeroDivisionError" in s.run("broken").error.message
    s.close()
    again = new_session(resume=s.id)
    assert (again.get("logs"), loads) == ("abc", [1])
    assert "pass it in bindings=" in again.run("broken").error.message
    assert again.replay().ok


def test_seeds_and_defaults_apply_once(new_session):
    seeds = {"n": 1, "gone": 2}
    s = new_session(variables=seeds)
    s.run("n += 1\ndel gone")
    s.set_defaults(n=50, fresh=3)
    s.close()
    again = new_session(resume=s.id, variables=seeds)
    assert {name: again.get(name) for name in again.variables()} == {"n": 2, "fresh": 3}


def test_a_turns_bindings_end_with_it(new_session):
    s = new_session([cell("kept = doc.upper()\nsubmit(kept)"), cell("submit(doc)")])
    assert [s.ask("Go.", bindings={"doc": text}).value for text in "ab"] == ["A", "b"]
    assert list(s.variables()) == ["kept"]
