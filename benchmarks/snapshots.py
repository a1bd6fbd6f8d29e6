"""Does a snapshot cost only what the cell touched? Time, bytes stored and memory, with large data alive.

Memory is read from /proc, so that part needs Linux.
"""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import (
    MB,
    Row,
    apart,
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

from stepwell import Session

ABOUT = 1.25
"""What "about that column" and "held once" allow."""
NOTES = """\
Memory is what a process has gained since its session was empty, with pandas imported. The peak covers all steps so
far in that process. The worker should hold the data once, and the host not at all."""


def trivial_cell(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes, count = (20, 30_000) if quick else (200, 300_000)
    setups = {
        "nothing": "pass",
        f"a {megabytes} MB frame": frame_code(megabytes),
        f"{count:,} dicts": f"records = [{{'id': n, 'name': f'n{{n}}', 'score': n / 7}} for n in range({count})]",
    }
    with contextlib.ExitStack() as stack:
        sessions = {alive: stack.enter_context(Session(store=folder)) for alive in setups}
        for alive, session in sessions.items():
            run(session, setups[alive])
        samplers = {alive: partial(timed, run, session, "x = 1") for alive, session in sessions.items()}
        found = interleaved(samplers, 15 if quick else 150)
    empty = found.pop("nothing")
    for alive, seconds in found.items():
        figures = duration(seconds), f"{duration(empty)} with nothing alive", times(seconds / empty)
        yield [f"`x = 1` with {alive} alive", *figures, "at most 1.5x", verdict(seconds <= 1.5 * empty)]


def stored_bytes(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes = 20 if quick else 200
    with Session(store=folder) as session:

        def stored(code: str) -> int:
            before = folder_bytes(folder)
            run(session, code)
            return folder_bytes(folder) - before

        def column(work: str, code: str, name: str) -> Row:
            added = stored(code)
            whole = int(run(session, f"int(df[{name!r}].memory_usage(index=False, deep=True))").value or "")
            figures = size(added), f"{size(whole)} in the column", times(added / whole)
            return [f"stored for {work}", *figures, f"at most {ABOUT}x", verdict(added <= ABOUT * whole)]

        run(session, frame_code(megabytes))
        added = stored("df.iloc[5, 3] = -1.0")
        figures = size(added), f"{size(megabytes * MB)} in the frame", times(added / megabytes / MB)
        yield ["stored for one changed number", *figures, "at most 2 MB", verdict(added <= 2 * MB)]
        yield column("a new column", "df['k'] = df['a'] * 2", "k")
        run(session, "df['text'] = 'customer ' + df.index.astype('str')")
        yield column("one longer value in a text column", "df.loc[5, 'text'] = 'a name of another length'", "text")
        yield column("a text column in capitals", "df['text'] = df['text'].str.upper()", "text")


class Host:
    """A session in a process of its own, which tells how much memory it and its worker have gained."""

    def __init__(self, folder: Path) -> None:
        self.session = Session(store=folder)
        run(self.session, "import pandas as pd\nsmall = pd.DataFrame({'a': [1.0]})\nsmall")
        self.empty = {side: figures["VmRSS"] for side, figures in self._memory().items()}

    def cell(self, code: str) -> bool:
        return self.session.run(code).ok

    def resume(self) -> bool:
        self.session.close()
        self.session = Session.resume(self.session.id, store=self.session.store)
        return self.cell("assert df.iloc[5, 3] == -1.0")

    def gained(self) -> dict[str, tuple[int, int]]:
        """Resident now, and at the peak."""
        return {
            side: (figures["VmRSS"] - self.empty[side], figures["VmHWM"] - self.empty[side])
            for side, figures in self._memory().items()
        }

    def close(self) -> None:
        self.session.close()

    def _memory(self) -> dict[str, dict[str, int]]:
        [worker] = workers()
        return {"worker": _status(worker.pid), "host": _status(os.getpid())}


def _status(pid: int) -> dict[str, int]:
    lines = [line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def memory(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes = 50 if quick else 200
    data = megabytes * MB
    with apart(Host, folder) as host:

        def rows(step: str, as_planned: bool) -> Iterator[Row]:
            if not as_planned:
                raise RuntimeError(f"{step} did not go as planned")
            for side, (resident, peak) in host("gained").items():
                limit = ABOUT if side == "worker" else ABOUT - 1
                figures = f"{size(resident)}, peak {size(peak)}", f"{size(data)} of data", f"peak {times(peak / data)}"
                yield [f"{side} memory after {step}", *figures, f"at most {limit}x", verdict(peak <= limit * data)]

        yield from rows(
            "making and editing", host("cell", frame_code(megabytes)) and host("cell", "df.iloc[5, 3] = -1.0")
        )
        yield from rows("an undone edit", not host("cell", "df.iloc[5, 3] = -2.0\n1 / 0"))
        yield from rows("a resume", host("resume"))


if __name__ == "__main__":
    main(
        __doc__,
        ["Work", "Measured", "Against", "Ratio", "Target", "Verdict"],
        {"time": trivial_cell, "bytes": stored_bytes, "memory": memory},
        ["duckdb"],
        NOTES,
    )
