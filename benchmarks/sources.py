"""Is data where it lives as quick to use as with the usual tools? A Parquet folder, PostgreSQL and many files.

The PostgreSQL part needs a server, so run it as `.ci/postgres python benchmarks/sources.py`.
"""

import os
import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
from measuring import Row, duration, interleaved, main, run, timed, times, verdict

from stepwell import Limits, Session

AGGREGATE = "SELECT region, sum(amount) AS total FROM {} JOIN stores USING (store) GROUP BY region ORDER BY region"
ORDERS = """CREATE TABLE {} AS SELECT n::int8 AS id, timestamptz '2024-01-01' + n * interval '1 second' AS placed,
    (random() * 1000)::numeric(10, 2) AS amount, random() AS score, md5((n % 50000)::text) AS customer
    FROM generate_series(1, {}) n"""
NOTES = "stepwell's times are those of a whole cell, with its logged call and its snapshot."


def parquet(folder: Path, quick: bool) -> Iterator[Row]:
    rows, parts = 2_000_000 if quick else 100_000_000, 20
    plain = duckdb.connect(config={"memory_limit": "1GB"})
    for part in range(parts):
        (place := folder / "sales" / f"batch={part}").mkdir(parents=True)
        columns = "(hash(range) % 1000)::INT AS store, (hash(range + 1) % 10000) / 100 AS amount"
        plain.execute(f"COPY (SELECT {columns} FROM range({rows // parts})) TO '{place}/0.parquet'")
    stores = pd.DataFrame({"store": range(1000), "region": [f"region {n % 20}" for n in range(1000)]})
    plain.register("stores", stores)
    direct = AGGREGATE.format(f"'{folder}/sales/*/*.parquet'")
    data = {"sales": folder / "sales", "stores": stores}
    with Session(store=folder / "store", data=data, limits=Limits(memory_mb=1000)) as session:
        ours = partial(run, session, f"found = sql({AGGREGATE.format('sales')!r})")
        ours()
        pd.testing.assert_frame_equal(session.get("found"), plain.sql(direct).df(), check_dtype=False)
        took = interleaved({"ours": partial(timed, ours), "peer": partial(timed, lambda: plain.sql(direct).df())}, 3)
    yield _row(f"Aggregate {rows:,} Parquet rows joined to a frame, in 1 GB", took, "DuckDB", 1.2)


def postgres(folder: Path, quick: bool) -> Iterator[Row]:
    import sqlalchemy

    rows, url, table = 50_000 if quick else 1_000_000, os.environ["TEST_POSTGRES_URL"], f"t_{secrets.token_hex(4)}"
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(ORDERS.format(table, rows)))
        try:
            with Session(store=folder / "store", data={"shop": url}) as session:
                # Each round asks for other rows, so that the store cannot reuse the chunks of the one before.
                offsets = iter(range(100))

                def ours() -> None:
                    run(session, f"orders = sql('SELECT * FROM shop.{table} OFFSET {next(offsets)}')")

                peer = partial(pd.read_sql, f"SELECT * FROM {table}", engine)
                took = interleaved({"ours": partial(timed, ours), "peer": partial(timed, peer)}, 3)
                assert int(run(session, "len(orders)").value or 0) == rows - 2
        finally:
            connection.execute(sqlalchemy.text(f"DROP TABLE {table}"))
    yield _row(f"Fetch {rows:,} rows of five columns from PostgreSQL", took, "`pandas.read_sql`", 1)


def many_files(folder: Path, quick: bool) -> Iterator[Row]:
    frame = pd.DataFrame({"id": range(200), "city": "Oslo", "amount": 1.5})
    text, packed = frame.to_csv(index=False), frame.to_parquet()
    writers = {
        "CSV files of one table": lambda path, n: path.with_suffix(".csv").write_text(text),
        "Parquet files of one table": lambda path, n: path.with_suffix(".parquet").write_bytes(packed),
        "different CSV files": lambda path, n: path.with_suffix(".csv").write_text(text.replace("city", f"city_{n}")),
    }

    def open_session(data: Path) -> None:
        Session(store=folder / "store", data=data).close()

    for kind, write in writers.items():
        folders = {"ours": folder / kind / "many", "peer": folder / kind / "few"}
        for place, count in zip(folders.values(), (1000, 10), strict=True):
            place.mkdir(parents=True)
            for n in range(count):
                write(place / f"part_{n}", n)
        open_session(folders["peer"])
        took = interleaved(
            {key: partial(timed, open_session, place) for key, place in folders.items()}, 1 if quick else 3
        )
        yield _row(f"Open a session on 1,000 {kind}", took, "10 files", 3)


def _row(work: str, took: dict[str, float], peer: str, most: float) -> Row:
    ratio = took["ours"] / took["peer"]
    beside = f"{peer}: {duration(took['peer'])}"
    return work, duration(took["ours"]), beside, times(ratio), f"at most {most}x", verdict(ratio <= most)


if __name__ == "__main__":
    header = ("Work", "stepwell", "Beside", "Ratio", "Target", "Verdict")
    main(__doc__, header, {"parquet": parquet, "postgres": postgres, "files": many_files}, ["duckdb"], NOTES)
