"""Replay compares values: what differs in every run is no difference, and what was computed otherwise is one."""

import pytest

SET_UP = "import numpy as np; x = np.arange(12.0).reshape(-1, 1); y = x[:, 0] ** 2"
# name: (what makes `v` from `y`, what an earlier run would have left otherwise)
CASES = {
    "histogram": (
        "import matplotlib.pyplot as plt; plt.switch_backend('agg'); v = plt.hist(y); plt.close()",
        "v[2][0].figure.canvas.draw()",
    ),
    "line": ("import matplotlib.pyplot as plt; v, ax = plt.subplots(); ax.plot(y); plt.close(); del ax", ""),
    "grid search": (
        "from sklearn.linear_model import Ridge; from sklearn.model_selection import GridSearchCV\n"
        "v = GridSearchCV(Ridge(), {'alpha': [1, 2]}, cv=2).fit(x, y)",
        "",
    ),
    "summary": (
        "import statsmodels.api as sm; v = sm.OLS(y, x).fit().summary()",
        "for row in v.tables[0]: row[1].data = {'Time:': '01:02:03', 'Date:': 'Mon, 01 Jan 2024'}"
        ".get(row[0].data, row[1].data)\ndel row",
    ),
    "workbook": (
        "import openpyxl; v = openpyxl.Workbook(); v.active.append(list(y)); v.save('book.xlsx')",
        "v.properties.created = v.properties.modified = v.properties.created.replace(year=2020)",
    ),
    "images": (
        "from PIL import Image; Image.fromarray(y.astype('u1').reshape(3, 4)).save('a.png'); v = [Image.open('a.png')]",
        "v[0].load()",
    ),
    "database": (
        "import sqlite3; v = sqlite3.connect(':memory:'); v.executescript(f'create table t as select {y.sum()}')",
        "",
    ),
}


@pytest.mark.parametrize(("make", "earlier"), CASES.values(), ids=CASES)
def test_only_a_real_difference_counts(session, make, earlier):
    session.run(SET_UP, make, earlier)
    recorded = {key: entry for key, entry in session.manifest.items() if "v" in entry["meta"].get("names", ())}
    session.run("del v", make)
    assert session.tracker.differing(recorded) == []
    session.run("del v; y = y + 3", make)
    assert "v" in session.tracker.differing(recorded)


@pytest.mark.parametrize("value", ["datetime.datetime.now()", "{'fit_time': time.time()}", "[str(uuid.uuid4())]"])
def test_a_cells_own_clock_reading_or_random_id_is_a_difference(session, value):
    session.run("import datetime, time, uuid", f"v = {value}")
    recorded = {"var:v": session.manifest["var:v"]}
    session.run(f"v = {value}")
    assert session.tracker.differing(recorded) == ["v"]
