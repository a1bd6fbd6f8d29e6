"""What cannot be pickled, or no longer loads, is never lost without a word."""

import pytest


@pytest.mark.parametrize(
    "code",
    [
        "x = (i for i in data)",
        "import threading; x = [threading.Lock(), data]",
        "import sqlite3; x = sqlite3.connect(':memory:')",
        "import duckdb; x = duckdb.connect()",
        "class Bad:\n def __reduce__(self): raise ValueError('no')\nx = Bad(); x.data = data",
    ],
)
def test_an_unpicklable_value_stays_live_and_takes_no_other_with_it(book, code):
    (notice,) = book.run("data = [1]", code).notices
    assert notice.startswith("`x` cannot be saved")
    book.run("y = 1", "x")
    assert book.restart(clean=False).missing == {"x": ["s2", "s4"]}
    assert book.check("data") == [1]


def test_deep_nesting_costs_at_most_that_variable(book):
    notices = book.run("data = [1]", "x = data\nfor _ in range(12_000): x = [x]").notices
    missing = book.restart(clean=False).missing
    # How deep pickle can go depends on the version of Python.
    assert bool(notices) == ("x" in missing) != ("x" in book.names)
    assert book.names["data"] == [1]


def test_a_new_value_under_the_name_of_a_lost_one_replaces_its_entry(book):
    book.run("g = (i for i in 'ab')")
    book.restart(clean=False)
    book.run("g = 1")
    assert list(book.manifest) == ["var:g"]


def test_the_host_can_remove_a_lost_value(book):
    book.run("g = (i for i in 'ab')")
    book.restart(clean=False)
    book.record(book.tracker.assign("gone", {}, ["g"]))
    assert book.manifest == {}


def test_a_replacement_does_not_inherit_steps_but_a_derived_value_does(book):
    book.run("g = (i for i in 'ab')", "g = (i for i in 'cd')", "h = (i for i in g); del g")
    assert book.restart(clean=False).missing == {"h": ["s2", "s3"]}


def test_a_connection_remembers_what_its_cursor_did(book):
    book.run(
        "import duckdb; con = duckdb.connect()", "cur = con.cursor()", "cur.sql('create table t(n int)')", "del cur"
    )
    assert book.restart(clean=False).missing == {"con": ["s1", "s2", "s3"]}


def test_a_long_history_is_kept_whole_and_written_in_small_entries(book):
    delta = book.run("g = (i for i in range(200))", *["next(g)"] * 149).delta
    assert [len(entry["meta"]["steps"]) for entry in delta.values()] == [22]
    assert book.restart(clean=False).missing == {"g": [f"s{n}" for n in range(1, 151)]}


def test_undo_names_a_live_value_and_what_it_still_refers_to(book):
    book.run("data = [1, 2]; g = (i for i in data); other = (i for i in 'a')")
    generator = book.names["g"]
    undone = book.fail("next(g); data.append(3); del g")
    assert book.names["g"] is generator and book.names["data"] == [1, 2]
    assert undone.notices == [
        "`g` still refers to the undone value of `data`.",
        "`g` cannot be saved, so whatever the failed cell did to it has not been undone.",
    ]


def test_a_live_value_survives_going_back_only_if_it_was_not_used_since(book):
    book.run("g = (i for i in 'abc')")
    start = dict(book.manifest)
    book.run("x = 1")
    assert not book.go_to(start).missing
    book.run("next(g)")
    assert not book.go_to(start, keep_live=True).missing
    book.run("next(g)")
    assert book.go_to(start).missing == {"g": ["s1"]} and "g" not in book.names


@pytest.mark.parametrize(
    ("damage", "why"),
    [({"python": "cpython 3.2"}, "bytecode of cpython 3.2"), ({"format": 99}, "format 99")],
)
def test_an_entry_from_another_version_fails_cleanly_with_what_needs_it(book, damage, why):
    book.run("class A:\n def f(self): pass", "a = A(); n = 1")
    entry = book.manifest["class:s1:A:0"]
    book.manifest["class:s1:A:0"] = {**entry, "meta": entry["meta"] | damage}
    failed = book.restart(clean=False).failed
    assert why in failed["class:s1:A:0"] and "class `A`" in failed["var:a"]
    assert book.check("n, 'a' in globals()") == (1, False)


def test_a_missing_chunk_costs_only_its_entry(book):
    book.run("big = list(range(9000)); n = 1")
    book.host.chunks.clear()
    undone = book.fail("big.pop()")
    assert "ChunkMissing" in undone.failed["var:big"] and "big" not in book.names
    assert list(book.restart(clean=False).failed) == ["var:big"]
    assert book.check("n") == 1


def test_an_object_that_raises_at_every_look_does_not_stop_a_commit(book):
    code = "class M(type):\n __hash__ = None\nclass A(metaclass=M):\n def __getattr__(s, n): 1 / 0\na = A(); n = 1"
    assert "n" in book.run(code).changed
    assert "a" in book.restart(clean=False).missing and book.names["n"] == 1
