"""Ordinary work that must succeed in a confined process. Run there as source; each function asserts."""


def standard_library():
    import asyncio
    import getpass
    import hashlib
    import locale
    import mimetypes
    import os
    import platform
    import secrets
    import sqlite3
    import ssl
    import tempfile
    import uuid
    from concurrent.futures import ThreadPoolExecutor
    from datetime import datetime
    from zoneinfo import ZoneInfo

    assert asyncio.run(asyncio.to_thread(int, "7")) == 7
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(abs, range(100))) == 4950
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        assert file.write(b"x") == 1
        database = sqlite3.connect(os.path.join(folder, "a.db"))
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (3); vacuum")
        assert database.execute("select x from t").fetchall() == [(3,)]
        database.close()
    assert datetime(2020, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")).tzname() == "CEST"
    assert mimetypes.guess_type("a.csv")[0] == "text/csv"
    assert hashlib.sha256().hexdigest().startswith("e3b0")
    assert all([getpass.getuser(), platform.platform(), uuid.uuid4(), secrets.token_hex(), ssl.OPENSSL_VERSION])
    assert locale.setlocale(locale.LC_ALL, "")


def files():
    import json
    import os
    import shutil
    from pathlib import Path

    Path("tree/deep").mkdir(parents=True)
    Path("tree/deep/empty").touch()
    Path("tree/deep/empty").touch()
    Path("tree/a").write_text("text")
    os.symlink("a", "tree/link")
    shutil.copy("tree/a", "b")
    shutil.copy2(json.__file__, "c")
    shutil.copytree("tree", "copy", symlinks=True)
    shutil.move("b", "copy/deep")
    shutil.unpack_archive(shutil.make_archive("archive", "gztar", "copy"), "unpacked")
    assert Path("unpacked/deep/b").read_text() == Path("unpacked/link").read_text() == "text"
    assert Path("unpacked/deep/empty").exists()
    shutil.rmtree("tree")


def frames():
    import numpy as np
    import pandas as pd

    square = np.eye(300) * 2
    assert np.allclose(np.linalg.inv(square) @ square, np.eye(300))
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    frame.to_excel("f.xlsx", index=False)
    frame.to_parquet("f.parquet")
    frame.to_csv("f.csv.gz", index=False)
    for engine in ("openpyxl", "calamine"):
        assert pd.read_excel("f.xlsx", engine=engine).equals(frame)
    assert pd.read_parquet("f.parquet").equals(frame)
    assert pd.read_csv("f.csv.gz", engine="pyarrow").equals(frame)
    assert pd.Timestamp("2020-07-01", tz="UTC").tz_convert("Asia/Tokyo").hour == 9


def charts():
    import os

    import matplotlib.pyplot as plt

    plt.plot([1, 2])
    plt.title("$x^2$")
    plt.savefig("chart.png")
    assert os.path.getsize("chart.png") > 1000


def duck():
    import os

    import duckdb

    with duckdb.connect("d.duckdb") as database:
        database.sql("create table t as select range x from range(1000000); copy t to 't.parquet'")
        assert database.sql("select count(distinct x) from 't.parquet'").fetchall() == [(1000000,)]
        threads = database.sql("select current_setting('threads')").fetchall()
    assert threads == [(int(os.environ["OMP_NUM_THREADS"]),)]


def polar():
    import polars as pl

    pl.DataFrame({"a": [1, 1, 2]}).write_parquet("p.parquet")
    assert pl.scan_parquet("p.parquet").group_by("a").len().collect().height == 2


def science():
    import numpy as np
    import seaborn as sns
    import statsmodels.api as sm
    from scipy import linalg, optimize
    from sklearn.cluster import KMeans
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import cross_val_score

    x = np.arange(60.0).reshape(-1, 1)
    assert np.allclose(linalg.inv(np.eye(200)), np.eye(200))
    assert abs(optimize.brentq(np.cos, 0, 3) - np.pi / 2) < 1e-6
    forest = RandomForestClassifier(5, n_jobs=2, random_state=0)
    assert cross_val_score(forest, x, x.ravel() > 30, cv=2, n_jobs=2).mean() > 0.5
    assert len(set(KMeans(2, n_init=1, random_state=0).fit_predict(x))) == 2
    assert np.allclose(sm.OLS(2 * x, x).fit().params, 2)
    assert sns.histplot(x.ravel()).patches
