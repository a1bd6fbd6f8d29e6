"""Does the cost follow what changed? Reads, small edits, resumes and forks, beside large data.

The full scale needs 6 GB of memory and 3 GB in the temporary folder. The memory of forks is read from /proc.
"""

import contextlib
import itertools
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import (
    MB,
    Row,
    duration,
    folder_bytes,
    frame_code,
    interleaved,
    main,
    run,
    size,
    timed,
    times,
    verdict,
    workers,
)

from stepwell import Limits, Session

LIMITS = Limits(memory_mb=8000, cell_seconds=600)
RECORDS = "[{{'id': n, 'name': f'n{{n}}', 'v': n / 7}} for n in range({})]"


def compared(work: str, seconds: float, other: float, against: str, target: float) -> Row:
    figures = duration(seconds), f"{duration(other)} {against}", times(seconds / other)
    return [work, *figures, f"at most {target}x", verdict(seconds <= target * other)]


def frames(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes, numbers = 200 if quick else 2000, itertools.count()
    ids = {}
    for name, code in {"large": frame_code(megabytes), "small": frame_code(1), "empty": ""}.items():
        with Session(store=folder, limits=LIMITS) as session:
            ids[name] = session.id
            if code:
                run(session, code)

    def resume(name: str) -> float:
        with contextlib.ExitStack() as stack:
            return timed(lambda: run(stack.enter_context(Session.resume(ids[name], store=folder)), "x = 1"))

    def resumed(when: str) -> Row:
        found = interleaved({name: partial(resume, name) for name in ("large", "empty")}, 15)
        work = f"resume and `x = 1`, with {megabytes:,} MB{when}"
        return compared(work, found["large"], found["empty"], "when empty", 1.2)

    def used(large: Session, small: Session, when: str) -> Iterator[Row]:
        for work, code in {"`df.head()`": "df.head()", "changing one number": "df.iloc[5, 3] = {}"}.items():
            samplers = {s: lambda s=s, code=code: timed(run, s, code.format(next(numbers))) for s in (large, small)}
            found = interleaved(samplers, 15)
            yield compared(f"{work}, with {megabytes:,} MB{when}", found[large], found[small], "with 1 MB", 1.5)

    yield resumed("")
    with Session.resume(ids["large"], store=folder) as large, Session.resume(ids["small"], store=folder) as small:
        yield from used(large, small, " after a resume")
    yield resumed(" that 15 cells changed")
    with Session(store=folder, limits=LIMITS) as large, Session(store=folder) as small:
        run(large, frame_code(megabytes))
        run(small, frame_code(1))
        yield from used(large, small, "")


def rewrite(folder: Path, quick: bool) -> Iterator[Row]:
    """Watching an array slows the first write to each page, which a new array does not pay for."""
    with Session(store=folder) as session:
        run(session, f"import numpy as np; a = np.random.default_rng(0).random({(20 if quick else 100) * MB // 8})")

        def sample(code: str) -> float:
            for _ in range(10):
                run(session, "a[0]")
            return timed(run, session, code)

        found = interleaved({code: partial(sample, code) for code in ("a += 1", "a = a + 1")}, 3)
    yield compared("rewriting a watched array", found["a += 1"], found["a = a + 1"], "for a new array", 1.3)


def records(folder: Path, quick: bool) -> Iterator[Row]:
    count = 100_000 if quick else 1_000_000
    loop = "total = 0\nfor row in rows:\n    total += row['v']"
    plain = {"rows": eval(RECORDS.format(count))}
    with Session(store=folder, limits=LIMITS) as session:
        run(session, f"rows = {RECORDS.format(count)}\nfirst = rows[0]")
        run(session, "import pandas as pd; df = pd.DataFrame({'t': [row['name'] for row in rows]}, dtype=object)")
        cells = ["len(rows)", "rows[7]['v']", "first['v']", "df.shape", "x = 1"]
        found = interleaved({code: partial(timed, run, session, code) for code in cells}, 15)
        for code in cells[:-1]:
            yield compared(f"`{code}`, with {count:,} rows", found[code], found["x = 1"], "for `x = 1`", 3)
        found = interleaved({"cell": partial(timed, run, session, loop), "exec": partial(timed, exec, loop, plain)}, 7)
        yield compared("a loop that reads those dicts", found["cell"], found["exec"], "in plain `exec`", 1.5)
        yield _stored(session, folder, "one item inserted in that list", "rows.insert(5, {'id': -1})")


def _stored(session: Session, folder: Path, work: str, code: str) -> Row:
    before = folder_bytes(folder)
    run(session, code)
    added = folder_bytes(folder) - before
    return [f"stored for {work}", size(added), "", "", "at most 3 MB", verdict(added <= 3 * MB)]


def text(folder: Path, quick: bool) -> Iterator[Row]:
    with Session(store=folder) as session:
        run(session, f"import pandas as pd; df = pd.DataFrame(index=range({250_000 if quick else 2_500_000}))")
        run(session, "df['text'] = 'customer ' + df.index.astype('str')")
        whole = size(int(run(session, "int(df.text.memory_usage(deep=True))").value or ""))
        yield _stored(session, folder, f"one longer value in {whole} of text", "df.loc[5, 'text'] = 'another length'")


def appends(folder: Path, quick: bool) -> Iterator[Row]:
    cells, code = 60 if quick else 300, f"rows.extend({RECORDS.format(1000)})"
    with Session(store=folder) as long, Session(store=folder) as short:
        run(long, "rows = []")
        for _ in range(cells - 15):
            run(long, code)

        def first() -> float:
            run(short, "rows = []")
            return timed(run, short, code)

        found = interleaved({"last": partial(timed, run, long, code), "first": first}, 15)
    yield compared(f"the last of {cells} cells that extend a list", found["last"], found["first"], "for the first", 2)


def new_process(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes, names = 20 if quick else 200, {}
    exec(frame_code(megabytes), names)
    (folder / "df.pickle").write_bytes(pickle.dumps(names.pop("df"), 5))
    with Session(store=folder / "store") as session:
        run(session, frame_code(megabytes))
    programs = {
        "stepwell": f"import stepwell; s = stepwell.Session.resume(store={str(folder / 'store')!r})\n"
        "assert s.run('df.sum()').ok",
        "plain": f"import pandas as pd; pd.read_pickle({str(folder / 'df.pickle')!r}).sum()",
    }

    def sample(program: str) -> float:
        """The time until the result, without that of ending the process."""
        with subprocess.Popen([sys.executable, "-uc", f"{program}\nprint()"], stdout=subprocess.PIPE) as process:
            seconds = timed(process.stdout.readline)
        if process.returncode:
            raise RuntimeError(f"{program!r} failed")
        return seconds

    found = interleaved({name: partial(sample, program) for name, program in programs.items()}, 5)
    work = f"resume and `df.sum()`, with {megabytes} MB, in a new process"
    yield compared(work, found["stepwell"], found["plain"], "to import pandas and unpickle", 1.5)


def forks(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes = 100 if quick else 1000

    def memory(setup: str, code: str) -> int:
        """The proportional set size of five forks, which counts a shared page once."""
        with Session(store=folder, limits=LIMITS) as parent, contextlib.ExitStack() as stack:
            run(parent, setup)
            before = {worker.pid for worker in workers()}
            for _ in range(5):
                run(stack.enter_context(parent.fork()), code)
            return sum(worker.memory_full_info().pss for worker in workers() if worker.pid not in before)

    used = memory(frame_code(megabytes), "df.sum()") - memory(frame_code(1), "df.sum()")
    figures = size(used), f"{size(megabytes * MB)} of data", times(used / megabytes / MB)
    yield [
        "memory of five forks that each read it all",
        *figures,
        "at most 1.5x",
        verdict(used <= 1.5 * megabytes * MB),
    ]


def tight_memory(folder: Path, quick: bool) -> Iterator[Row]:
    with Session(store=folder, limits=Limits(memory_mb=200)) as session:
        error = session.run(f"rows = {RECORDS.format(400_000)}").error
    outcome = error.type if error else "saved"
    yield ["125 MB of records under `memory_mb=200`", outcome, "", "", "saved", verdict(error is None)]


if __name__ == "__main__":
    parts = (frames, rewrite, records, text, appends, new_process, forks, tight_memory)
    main(
        __doc__, ["Work", "Measured", "Against", "Ratio", "Target", "Verdict"], {part.__name__: part for part in parts}
    )
