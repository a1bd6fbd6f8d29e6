"""What cannot be pickled, or no longer loads, is never lost without a word."""

import pytest


@pytest.mark.parametrize(
    "code",
    [
        "x = (i for i in data)",
        "import threading; x = [threading.Lock(), data]; x[0].acquire()",
        "import duckdb; x = duckdb.connect(); x.begin()",
        "class Bad:\n def __reduce__(self): raise ValueError('no')\nx = Bad(); x.data = data",
    ],
)
def test_an_unpicklable_value_stays_live_and_takes_no_other_with_it(session, code):
    (notice,) = session.run("data = [1]", code).notices
    assert notice.startswith("`x` cannot be saved")
    session.run("y = 1", "x")
    assert session.restart(clean=False).missing == {"x": ["s2", "s4"]}
    assert session.check("data") == [1]


def test_deep_nesting_costs_at_most_that_variable(session):
    notices = session.run("data = [1]", "x = data\nfor _ in range(12_000): x = [x]").notices
    missing = session.restart(clean=False).missing
    # How deep pickle can go depends on the version of Python.
    assert bool(notices) == ("x" in missing) != ("x" in session.names)
    assert session.names["data"] == [1]


def test_a_new_value_under_the_name_of_a_lost_one_replaces_its_entry(session):
    session.run("g = (i for i in 'ab')")
    session.restart(clean=False)
    session.run("g = 1")
    assert list(session.manifest) == ["var:g"]


def test_the_host_can_remove_a_lost_value(session):
    session.run("g = (i for i in 'ab')")
    session.restart(clean=False)
    session.record(session.tracker.assign("gone", {}, ["g"]))
    assert session.manifest == {}


def test_a_replacement_does_not_inherit_steps_but_a_derived_value_does(session):
    session.run("g = (i for i in 'ab')", "g = (i for i in 'cd')", "h = (i for i in g); del g")
    assert session.restart(clean=False).missing == {"h": ["s2", "s3"]}


def test_a_long_history_is_kept_whole_and_written_in_small_entries(session):
    delta = session.run("g = (i for i in range(200))", *["next(g)"] * 149).delta
    assert [len(entry["meta"]["steps"]) for entry in delta.values()] == [22]
    assert session.restart(clean=False).missing == {"g": [f"s{n}" for n in range(1, 151)]}


def test_undo_names_a_live_value_and_what_it_still_refers_to(session):
    session.run("data = [1, 2]; g = (i for i in data); other = (i for i in 'a')")
    generator = session.names["g"]
    undone = session.fail("next(g); data.append(3); del g")
    assert session.names["g"] is generator and session.names["data"] == [1, 2]
    assert undone.notices == [
        "`g` still refers to the undone value of `data`.",
        "`g` cannot be saved, so whatever the failed cell did to it has not been undone.",
    ]


def test_a_live_value_survives_going_back_only_if_it_was_not_used_since(session):
    session.run("g = (i for i in 'abc')")
    start = dict(session.manifest)
    session.run("x = 1")
    assert not session.go_to(start).missing
    session.run("next(g)")
    assert not session.go_to(start, keep_live=True).missing
    session.run("next(g)")
    assert session.go_to(start).missing == {"g": ["s1"]} and "g" not in session.names


@pytest.mark.parametrize(
    ("damage", "why"),
    [({"python": "cpython 3.2"}, "bytecode of cpython 3.2"), ({"format": 99}, "format 99")],
)
def test_an_entry_from_another_version_fails_cleanly_with_what_needs_it(session, damage, why):
    session.run("class A:\n def f(self): pass", "a = A(); n = 1")
    entry = session.manifest["class:s1:A:0"]
    session.manifest["class:s1:A:0"] = {**entry, "meta": entry["meta"] | damage}
    failed = session.restart(clean=False).failed
    assert why in failed["class:s1:A:0"] and "class `A`" in failed["var:a"]
    assert session.check("n, 'a' in globals()") == (1, False)


def test_a_missing_chunk_costs_only_its_entry(session):
    session.run("big = list(range(9000)); n = 1")
    session.host.chunks.clear()
    undone = session.fail("big.pop()")
    assert "ChunkMissing" in undone.failed["var:big"] and "big" not in session.names
    assert list(session.restart(clean=False).failed) == ["var:big"]
    assert session.check("n") == 1


def test_an_object_that_raises_at_every_look_does_not_stop_a_commit(session):
    code = "class M(type):\n __hash__ = None\nclass A(metaclass=M):\n def __getattr__(s, n): 1 / 0\na = A(); n = 1"
    assert "n" in session.run(code).changed
    assert "a" in session.restart(clean=False).missing and session.names["n"] == 1
