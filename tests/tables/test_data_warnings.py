import pytest

from stepwell import ScriptedModel, Session

SETUP = """\
import pandas as pd, polars as pl
orders = pd.DataFrame({
    "customer": [1, 1, 2, 3, 3, 9],
    "status": ["paid", "paid", "refunded", "paid", "paid", "paid"],
    "amount": ["10", "20", "n/a", "1,200", " ", None],
    "qty": [1, 2, 3, 4, 5, 6],
})
people = pd.DataFrame({"customer": [1, 2, 3, 9, 50], "name": list("abcde")})
twice = pd.concat([people, people[:1]])
"""
FAULTS = {
    "orders[orders.status == 'Paid'].qty.mean()": (
        "Line 1: `orders[orders.status == 'Paid']` matched none of 6 rows.",
        "closest to 'Paid' is 'paid'",
    ),
    "x = 1\nx = orders.loc[orders.qty > 100, 'amount']\nx = 2": ("Line 2:", "'qty': 1 to 6"),
    "orders.query('status == \"void\"')": ("matched none", "'paid' (5), 'refunded' (1)"),
    "orders.qty[orders.qty < 0]": ("matched none", ""),
    "orders.assign(empty=None).dropna()": ("kept none of 6 rows", ""),
    "[len(orders[orders.status == s]) for s in ('paid', 'void')]": ("in 1 of 2 calls", ""),
    "def late(t):\n    return t[t.qty > 9]\nlate(orders)": ("Line 2, in late: `t[t.qty > 9]`", ""),
    "orders.merge(twice, on='customer').qty.sum()": ("multiplied rows, from 6 to 8", "repeat include 1."),
    "twice.merge(orders, on='customer', how='right')": ("keys repeat in the left table", "repeat include 1."),
    "orders.join(twice.set_index('customer'), on='customer')": ("multiplied rows", "1"),
    "people.assign(credit=1.5).merge(orders.loc[[0, 1, 3, 4]], how='left')": ("multiplied rows", "1, 3"),
    "pd.merge(orders, people[:3])": ("lost 1 of the left table's 6 rows, which had no matching key because", ""),
    "orders.merge(people.assign(customer=[1, 2, 3, 8, 7]))": ("lost 1 of the left table's 6", "no match include 9."),
    "orders.merge(twice.drop(3))": ("; it also lost 1", "9"),
    "people[:3].merge(orders)": ("lost 1 of the right table's 6 rows", ""),
    "orders.merge(people, left_on='status', right_on='name', how='left')": ("no key that is in both", "'paid'"),
    "pd.to_numeric(orders.amount, errors='coerce').dropna().sum()": ("made 2 of 5 values missing", "'1,200' (1)"),
    "orders[['amount']].apply(pd.to_numeric, errors='coerce')": ("made 2 of 5", "'n/a'"),
    "orders.amount.map(lambda v: pd.to_numeric(v, errors='coerce'))": ("a value missing (in 2 of 6", "'n/a'"),
    "pd.to_datetime(['2024-01-31', '31/01/2024'], errors='coerce')": ("made 1 of 2", "'31/01/2024'"),
    "orders.status.map({'paid': 1})": ("made 1 of 6", "'refunded'"),
    "pd.cut(orders.qty, [1, 3, 6])": ("made 1 of 6", "1 (1)"),
    "orders['amount'].fillna('0', inplace=True)": ("changed only a copy", ""),
    "import warnings\nwith warnings.catch_warnings(action='ignore'):\n  orders['qty'][0] = 9": ("Line 3: `orders[", ""),
    "pl.from_pandas(orders).filter(pl.col('status') == 'PAID')": ("matched none", "'paid'"),
    "pl.from_pandas(orders).join(pl.from_pandas(twice), on='customer')": ("from 6 to 8", "1"),
}
ORDINARY = """\
orders[orders.status == "paid"].groupby("customer").qty.sum()
orders.merge(people), people.merge(orders.drop(2)), orders.merge(people[:3], how="left")
orders.merge(orders, on="customer"), orders.merge(people[:2], how="outer"), orders.merge(people, how="cross")
orders[orders.qty.isna()], orders[orders.duplicated()], orders[:0][orders[:0].qty > 1]
assert len(orders[orders.qty < 0]) == 0
orders[orders.qty < 0].empty, orders.loc[:, orders.columns == "x"], orders.dropna(), orders.describe(include="all")
orders.groupby("customer").apply(lambda group: group[group.qty > 5])
[orders[orders.qty == n] for n in range(20)]
pd.to_numeric(orders.amount[:2]), pd.to_numeric(pd.Series(["1", "", None]), errors="coerce")
pd.to_numeric(orders.amount, errors="coerce").isna().sum()
orders.status.map({"paid": "ok"}).fillna(orders.status), orders.status.map({"paid": 1, "refunded": None})
mine = orders.copy(); mine.fillna({"amount": "0"}, inplace=True); mine.loc[0, "qty"] = 9
orders.qty.map(lambda n: None), pd.crosstab(orders.status, orders.customer)
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(ScriptedModel([]), store=tmp_path_factory.mktemp("store")) as opened:
        assert opened.run(SETUP).error is None
        yield opened


def test_a_step_that_lost_or_multiplied_data_gets_one_line(session):
    for code, (message, values) in FAULTS.items():
        (warning,) = session.run(code).warnings
        assert message in warning.message and values in warning.values, code
        assert "refunded" not in warning.message


def test_ordinary_work_gets_no_line(session):
    cell = session.run(ORDINARY)
    assert (cell.error, cell.warnings) == (None, ())


def test_pandas_behaves_as_without_the_checks(session):
    code = """\
import inspect, pickle, warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    pd.to_datetime(pd.Series(["31/01/2024"]))
assert caught[0].filename.startswith("<cell"), caught[0].filename
assert "errors" in inspect.signature(pd.to_numeric).parameters
assert pickle.loads(pickle.dumps(pd.to_numeric)) is pd.to_numeric
convert = pd.to_numeric
"""
    assert session.run(code).error is None
    assert "in to_numeric" in session.run("convert = None; pd.to_numeric(orders.amount)").error.traceback
    assert session.run("assert convert is pd.to_numeric").error is None


def test_a_join_to_a_filtered_table_is_told_but_sends_no_answer_back(new_session):
    s = new_session(["```python\nsubmit(int(orders.merge(people[people.name < 'c']).qty.sum()))\n```"])
    s.run(SETUP)
    result = s.ask("How many for a and b?")
    assert (result.value, [warning.looks_intended for warning in result.warnings]) == (6, [True])
