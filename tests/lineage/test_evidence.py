import pytest

from stepwell.log.lineage.figures import figures_in
from support.script import cell

ANSWERS = [
    ("submit(int(orders.qty.sum()))", True),
    ("print(orders.qty.sum()) ;; submit(1234)", True),
    ("print(orders.qty.sum()) ;; submit(1234 * 2)", True),
    ("submit(17 * 23)", True),
    ("submit(sum(range(1, 24)))", True),
    ("print(orders.loc[orders.qty.idxmax()].region) ;; submit('West')", True),
    ("print(orders.qty.max() > 500) ;; submit('yes')", True),
    ("submit('high' if orders.qty.max() > 500 else 'low')", True),
    ("total = 0\nfor qty in orders.qty:\n    total += qty\nsubmit(f'{total:,} in all')", True),
    ("duckdb.sql('create table t as from orders') ;; submit(duckdb.sql('select sum(qty) from t').fetchall())", True),
    ("c = sqlite3.connect('o.db')\norders.to_sql('t', c) ;; submit(len(pd.read_sql('select * from t', c)))", True),
    ("submit(len(sql('select * from orders where qty > 500')))", True),
    ("submit(pd.DataFrame(orders.qty.quantile([0.25, 0.75])))", True),
    ("cut = 150\nsubmit(f'{(orders.qty > cut).sum()} above {cut}, with a 95% CI')", True),
    ("submit({'mean': orders.qty.mean(), 'alpha': 0.05})", True),
    ("orders.to_csv('all.csv') ;; submit('all.csv')", True),
    ("import io\nsubmit(pd.read_csv(io.StringIO('qty\\n411\\n287')).qty.sum())", False),
    ("rows = [['a', 411, ''], ['b', 287, '']]\nsubmit(pd.DataFrame(rows, columns=orders.columns).qty.sum())", False),
    ("orders['rev'] = np.random.randint(1, 99, len(orders)) ;; submit(orders.rev.sum())", False),
    ("if 'rev' in orders:\n    t = orders.rev.sum()\nelse:\n    t = 720\nprint(t) ;; submit(t)", False),
    ("r = {'rows': len(orders), 'total': 720}\nsubmit(r['total'])", False),
    ("submit('; '.join([f'Rows: {len(orders)}', 'Total: 720']))", False),
    ("guess = 720\nsubmit(guess)", False),
    ("guess = 720 ;; submit(float(guess))", False),
    ("guess = 720\nprint(guess) ;; submit(720)", False),
    ("print('total', 720, len(orders)) ;; submit(720)", False),
    ("submit('about 720')", False),
    ("submit(int('720'))", False),
    ("submit(f'{len(orders)} rows, 720 in all')", False),
    ("out = {'rows': len(orders)}\nout['total'] = 720\nsubmit(out)", False),
    ("submit(700 + 20)", False),
    ("print(700 + 20) ;; submit(720)", False),
    ("submit('Atlantis')", False),
    ("import pandas as pd\norders = pd.DataFrame({'qty': [900, 334]}) ;; submit(int(orders.qty.sum()))", False),
    ("orders['qty'] = [411, 287] ;; submit(int(orders.qty.sum()))", False),
    ("submit(sum([1, 2, 3]))", False),
]


def test_an_answer_is_computed_only_if_it_can_be_traced(new_session, months):
    s = new_session([cell(code.strip()) for codes, _ in ANSWERS for code in codes.split(";;")], data=months[0])
    start = s.run("import sqlite3, pandas as pd").checkpoint
    for codes, computed in ANSWERS:
        s.rewind(start)
        result = s.ask("What is the total, or else 17 times 23?")
        assert [one.ok for one in result.cells] == [True] * len(codes.split(";;")), codes
        assert (result.status, result.computed, bool(result.reason)) == ("finished", computed, not computed), codes


def test_figures_in_prose_that_nothing_showed_are_named(new_session, months):
    honest = "In 2031:\n1. **1,234** units, about 1.2k.\n2. West has 72.9% of them (Q3, 1st)."
    replies = [cell("print(orders.qty.sum(), orders.qty.max() / orders.qty.sum())"), honest]
    s = new_session([*replies, cell("print(orders.qty.sum())"), "About 720 in all, or 1,234, up 900%."], data=months[0])
    first, second = s.ask("Sales in 2031?"), s.ask("Again?")
    assert (first.unsupported, first.computed) == ((), True)
    assert (second.unsupported, second.computed) == (("720", "900%"), False)
    assert [one.code for one in s.why().cells][-1] == "print(orders.qty.sum())"


@pytest.mark.parametrize(
    ("written", "shown", "matches"),
    [
        ("1,234.50", "1234.5", True),
        ("1.234,50", "1234.5", True),
        ("1 234", "1234", True),
        ("$1.2 million", "1.234567e+06", True),
        ("3.4M", "3,412,000", True),
        ("about 1,200", "1234", True),
        ("66.7%", "0.666666", True),
        ("0.125", "12.5%", True),
        ("-4", "-4.2", True),
        ("three is 3", "three", True),
        ("1,000", "650", False),
        ("720", "650", False),
        ("66.5", "66.666", False),
        ("2020", "2024", False),
        ("12%", "0.21", False),
    ],
)
def test_a_figure_matches_across_rounding_percent_and_separators(written, shown, matches):
    [figure] = figures_in(written)
    assert figure.is_in(shown) == matches


def test_numbering_code_and_conventions_are_no_figures():
    prose = "Step 2: the top 3 of 2024/25 by `df.head(7)`, p < 0.05 at the 95% level."
    prose += "\n| 1 | West | USD720 |\n```\n1.2 Million\n```"
    assert [figure.text for figure in figures_in(prose)] == ["2024", "720", "1.2 Million"]
