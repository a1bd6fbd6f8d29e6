import pytest

from stepwell import Session, ToolCall, tool
from support.script import cell

BY = "by = orders.groupby('region').qty.sum()\nprint(by)"
TURNS = [
    ("Total?", ["submit(int(orders.qty.sum()))"], "changed"),
    ("Rows?", ["print(orders.head())", "submit(round(len(orders[['qty']].head(5)) * 100 / 100, 2))"], "same"),
    ("Paid?", ["print(orders)", "submit(int((orders.status == 'paid').sum()))"], "same"),
    ("Typed?", ["print(orders.qty.sum())", "submit(1234)"], "stale"),
    ("Twice?", ["total = orders.qty.sum()", "submit(len(orders) * 1234)"], "stale"),
    (
        "Best?",
        [
            "print(orders.loc[orders.qty.idxmax(), 'region'])",
            "best = orders[orders.region == 'West']\nsubmit(1 * best.qty.sum())",
        ],
        "stale",
    ),
    ("And its rows?", ["submit(len(best))"], "stale"),
    ("Large?", ["print(orders.qty.max() > 1000)", "submit('no')"], "stale"),
    ("Mean?", ["print(orders.qty.mean())", "It is about 617."], "stale"),
    ("Leader?", [BY, "submit(f'West leads with {by.max()} units')"], "stale"),
    ("As a key?", ["submit({'West': int(by.max())})"], "stale"),
    ("By attribute?", ["submit(int(by.West))"], "stale"),
    ("In lower case?", ["submit(int(orders[orders.region.str.lower() == 'west'].qty.sum()))"], "stale"),
    ("With a unit?", ["t = int(orders.qty.min())\nsubmit({'least': t, 'unit': 'pieces'})"], "changed"),
    ("Columns?", ["print(len(orders.columns))", "It has 3 columns."], "same"),
]


def reply(text):
    return text if text.endswith(".") else cell(text)


def test_a_turn_that_holds_a_copied_value_is_stale_and_the_others_are_computed_again(new_session, months):
    s = new_session([reply(text) for _, texts, _ in TURNS for text in texts], data=months[0])
    for question, _, _ in TURNS:
        s.ask(question)
    s.rename("Monthly figures")
    report = s.replay(data=months[1])
    assert [(turn.question, turn.state) for turn in report.turns] == [(question, state) for question, _, state in TURNS]
    assert (report.ok, report.divergences, report.answers) == (
        False,
        [],
        [5678, 2, 2, {"least": 678, "unit": "pieces"}],
    )
    assert (report.turns[3].before, report.turns[3].after) == (1234, None)
    with Session.resume(report.session) as july:
        assert (july.title, july.usage.requests, july.usage.calls, list(july.stale())) == (
            "Monthly figures",
            0,
            0,
            ["best"],
        )
        assert [one.author for one in july.transcript().cells.values()] == [
            one.author for one in s.transcript().cells.values()
        ]
        assert july.replay().divergences == []
        # What was typed for June does not become right in August.
        assert july.replay(data=months[1]).turns[3].state == "stale"
    assert s.replay(data=months[0]).ok


@pytest.mark.heavy
def test_with_ask_the_model_redoes_only_the_stale_turns(new_session, months):
    replies = [cell("print(orders.qty.sum())"), cell("submit(1234)"), cell("submit(int(orders.qty.max()))")]
    s = new_session([*replies, cell("submit(int(orders.qty.sum()))")], data=months[0])
    s.ask("Total?", output=int)
    s.ask("Most?")
    report = s.replay(data=months[1], ask=True)
    assert [(turn.before, turn.after, turn.state) for turn in report.turns] == [
        (1234, 5678, "changed"),
        (900, 5000, "changed"),
    ]
    assert (report.ok, report.answers, len(s.model.requests)) == (True, [5678, 5000], 4)
    assert "1234" not in "".join(message.text for message in s.model.requests[-1].messages)


@pytest.mark.heavy
def test_a_failing_turn_does_not_cost_the_independent_ones(new_session, months):
    replies = [
        cell("paid = orders.status\nsubmit(len(paid))"),
        cell("submit(paid.nunique())"),
        cell("submit(len(orders))"),
    ]
    s = new_session(replies, data=months[0])
    for question in ("One?", "Two?", "Three?"):
        s.ask(question)
    months[1].write_text("region,qty\nWest,1\n")
    report = s.replay(data=months[1])
    assert ([turn.state for turn in report.turns], len(report.divergences)) == (["stale", "stale", "changed"], 1)
    assert "status" in report.turns[1].reason


def test_live_makes_calls_again_through_the_usual_approval(new_session):
    stock, approved = [4], []

    @tool(approval=True)
    def count() -> int:
        return stock[0]

    s = new_session([cell("submit(count())")], tools=[count], approve=lambda call: approved.append(call.name) or True)
    s.ask("How many?")
    stock[0] = 104
    assert (s.replay().turns[0].after, approved) == (4, ["count"])
    report = s.replay(live=True)
    assert (report.turns[0].after, report.ok, report.notices, approved) == (104, True, [], ["count", "count"])


def test_live_marks_prose_from_a_native_call_whose_result_has_changed(new_session):
    stock = [4]

    def count() -> int:
        return stock[0]

    s = new_session([ToolCall(id="1", name="count"), "There are 4."], tools=[count], mode="tools")
    assert s.ask("How many?").unsupported == ()
    assert s.replay(live=True).turns[0].state == "same"
    stock[0] = 104
    assert s.replay(live=True).turns[0].state == "stale"


def test_replay_reports_a_real_difference_once(new_session):
    s = new_session()
    for code in ("import time\nt = [time.time_ns()]", "u = t[0] + 1\nprint(u)", "t.append(u)", "print(time.time_ns())"):
        s.run(code)
    assert [(one.kind, one.code[:6]) for one in s.replay().divergences] == [
        ("variables", "import"),
        ("output", "print("),
    ]


def test_a_look_at_the_table_makes_no_later_turn_stale(new_session, months):
    codes = [
        "submit(orders.qty.sum() / 4 * 1.1)",
        "submit(orders.qty.describe()['50%'])",
        "submit(orders[orders.region != 'East'].qty.sum())",
        "duckdb.sql('create table t as from orders')\nsubmit(duckdb.sql('select sum(qty) from t').fetchall())",
        "submit(pd.concat(map(pd.read_csv, ['orders.csv'])).qty.sum())",
    ]
    s = new_session([cell("print(orders.head())\nprint(orders.describe())"), *map(cell, codes)], data=months[0])
    for _ in codes:
        s.ask("Well?")
    assert [turn.state for turn in s.replay(data=months[1]).turns] == ["changed"] * len(codes)
