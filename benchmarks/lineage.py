"""What lineage costs, and what it saves: an edit beside running everything again, logging reads, and `why`.

The row for marimo appears if it is installed.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from measuring import Row, apart, duration, interleaved, main, run, timed, times, verdict
from reactive_peer import Marimo

from stepwell import Session
from stepwell.cells.executor import CellExecutor
from stepwell.schema.state import Dependencies

EDITED, AFFECTED = 2, (2, 24, 49)


def analysis(rows: int, least: int) -> list[str]:
    """Fifty cells on one table. Those at `AFFECTED` filter it by `least`, group what is left, and rank the groups."""
    cells = [
        f"part{n} = orders[orders.store % 46 != {n}].groupby('region').amount.agg(['sum', 'std'])" for n in range(50)
    ]
    cells[0] = "import numpy as np\nimport pandas as pd"
    cells[1] = f"""\
def made(rng, n):
    return {{"region": rng.integers(12, size=n), "store": rng.integers(900, size=n), "amount": rng.random(n) * 99}}
orders = pd.DataFrame(made(np.random.default_rng(0), {rows}))"""
    cells[2] = f"large = orders[orders.amount > {least}]"
    cells[24] = "by_store = large.groupby(['region', 'store']).amount.median()"
    cells[49] = "best = by_store.groupby('region').nlargest(3)"
    return cells


def trivial(session: Session) -> Callable[[], float]:
    numbers = itertools.count()
    return lambda: timed(run, session, f"x = {next(numbers)}")


def edits(folder: Path, quick: bool) -> Iterator[Row]:
    rows, leasts = 20_000 if quick else 500_000, (60 + step / 100 for step in itertools.count())
    peer = apart(Marimo, analysis(rows, 59)) if find_spec("marimo") else contextlib.nullcontext()
    with Session(store=folder) as editing, Session(store=folder) as plain, peer as marimo:
        checkpoint = [run(editing, code) for code in analysis(rows, 59)][EDITED].checkpoint
        for code in analysis(rows, 59):
            run(plain, code)

        def edit() -> None:
            nonlocal checkpoint
            report = editing.edit(checkpoint, analysis(rows, next(leasts))[EDITED])
            if len(report.ran) != len(AFFECTED) or not report.ok:
                raise RuntimeError(f"the edit ran {len(report.ran)} cells: {report}")
            checkpoint = report.ran[0].checkpoint

        def by_hand(positions: range | tuple[int, ...], more: int) -> None:
            cells = analysis(rows, next(leasts))
            for code in [*(cells[at] for at in positions), *(f"x = {n}" for n in range(more))]:
                run(plain, code)

        samplers = {
            "edit": lambda: timed(edit),
            "bound": lambda: timed(by_hand, AFFECTED, 50),
            "all": lambda: timed(by_hand, range(50), 0),
        }
        if marimo:
            samplers["marimo"] = lambda: timed(marimo, "edit", EDITED, analysis(rows, next(leasts))[EDITED], "best")
        took = interleaved(samplers, 2 if quick else 7)
    ratio = took["edit"] / took["bound"]
    work = "An edit that affects 3 of 50 cells"
    yield (
        f"{work}, against those 3 and 50 trivial ones",
        duration(took["edit"]),
        times(ratio),
        "1.3x",
        verdict(ratio <= 1.3),
    )
    others = {"all": "running all 50 again", "marimo": "marimo's kernel, which saves nothing"}
    for name, against in ((name, against) for name, against in others.items() if name in took):
        yield f"The same, against {against}", duration(took["edit"]), times(took["edit"] / took[name]), "", ""


def logging_reads(folder: Path, quick: bool) -> Iterator[Row]:
    nothing = {"dependencies": Dependencies()}
    switched_off = mock.patch.object(
        CellExecutor, "with_dependencies", lambda _, __, end: end.model_copy(update=nothing)
    )
    with Session(store=folder) as session:
        sample = trivial(session)
        took = interleaved({"with": sample, "without": switched_off(sample)}, 50 if quick else 500)
    ratio = took["with"] / took["without"]
    yield (
        "A trivial cell, against one whose reads are not worked out",
        duration(took["with"]),
        times(ratio),
        "1.1x",
        verdict(ratio <= 1.1),
    )


def why(folder: Path, quick: bool) -> Iterator[Row]:
    count = 500 if quick else 5000
    with Session(store=folder) as session:
        for n in range(count):
            run(session, f"v{n % 100} = v{n % 100} + 1" if n >= 100 else f"v{n} = 0")
        behind = len(session.why("v7").cells)
        took = interleaved({"why": lambda: timed(session.why, "v7"), "cell": trivial(session)}, 30)
    ratio = took["why"] / took["cell"]
    yield (
        f"`why` for {behind} of {count:,} cells, against a trivial cell",
        duration(took["why"]),
        times(ratio),
        "20x",
        verdict(ratio < 20),
    )


if __name__ == "__main__":
    main(__doc__, ("Work", "Time", "Ratio", "Target", "Verdict"), {"edit": edits, "reads": logging_reads, "why": why})
