"""How fast is stepwell beside its peers? Needs the dependency group `peers`.

Every contender has a process of its own, where its calls are timed, and they take turns. stepwell runs as it does
by default: confined, and with each cell on disk before `run` returns. Of the peers, only dill saves anything.
"""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from contenders import CONTENDERS
from measuring import MB, Row, apart, duration, folder_bytes, frame_code, interleaved, main, size, timed, times, verdict

US, PLAIN = "stepwell", "plain Python"
WITH_PANDAS = [name for name, kind in CONTENDERS.items() if kind.has_pandas]
WITH_STATE = [name for name, kind in CONTENDERS.items() if kind.keeps_state]
PAUSE_SECONDS = 2
LOOP = "total = 0\nfor i in range({}):\n    total += i * i % 7"
SMOLAGENTS_SHARE = 100
NOTES = f"""\
Medians; in brackets, a peer's figure as a multiple of stepwell's. Cells follow each other at once, unless the row
says otherwise. "cannot": Monty has no pandas, and only stepwell and dill keep state to go back to. dill is not
charged for an fsync. smolagents runs 1/{SMOLAGENTS_SHARE} of the loop, and its time is scaled up. A new process
imports its library, opens a session (stepwell: in a new store) and gets a result."""

Calls = dict[str, Callable[..., float]]


class Clock:
    """Times one contender, in its own process."""

    def __init__(self, name: str, folder: Path, setup: str) -> None:
        self.folder, self.kind = folder, CONTENDERS[name]
        folder.mkdir()
        self.contender = self.kind(folder)
        self.numbers = itertools.count(2)
        self.cell(setup)

    def cell(self, code: str) -> float:
        seconds = timed(self.contender.run, code)
        self.contender.settle()
        return seconds

    def show(self, expression: str, expected: str) -> float:
        started = time.perf_counter()
        text = self.contender.show(expression)
        seconds = time.perf_counter() - started
        self.contender.settle()
        if expected not in text:
            raise RuntimeError(f"{self.kind.__name__} gave {text!r} for {expression}, not {expected!r}")
        return seconds

    def edit(self) -> float:
        return self.cell(self._edit())

    def edit_bytes(self) -> float:
        before = folder_bytes(self.folder)
        self.contender.run(self._edit())
        written = folder_bytes(self.folder) - before
        self.contender.settle()
        return written

    def mark(self) -> None:
        self.cell("y = 'before'")
        self.contender.mark()

    def rewind(self) -> float:
        self.cell("y = 'after'")
        seconds = timed(self.contender.rewind)
        self.show("y", "before")
        return seconds

    def further_session(self) -> float:
        started = time.perf_counter()
        with contextlib.closing(self.kind(self.folder)) as further:
            further.show("1 + 1")
            return time.perf_counter() - started

    def close(self) -> None:
        self.contender.close()

    def _edit(self) -> str:
        number = next(self.numbers)
        return f"df.iloc[{number}, 3] = {number}.5"


@contextlib.contextmanager
def clocks(folder: Path, names: Iterable[str], setup: str) -> Iterator[Calls]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(apart(Clock, name, folder / name, setup)) for name in names}


def each(calls: Calls, *call: str) -> dict[str, Callable[[], float]]:
    return {name: partial(clock, *call) for name, clock in calls.items()}


def row(
    work: str,
    figures: Mapping[str, float],
    *outcome: str,
    unit: Callable[[float], str] = duration,
    absent: str = "cannot",
) -> Row:
    def column(name: str) -> str:
        if name not in figures:
            return absent
        return unit(figures[name]) + ("" if name == US else f" ({times(figures[name] / figures[US])})")

    return [work, *map(column, CONTENDERS), *outcome]


def at_most(limit: float, ratio: float, other: str) -> tuple[str, str, str]:
    return f"at most {limit:g}x {other}", times(ratio), verdict(ratio <= limit)


def faster(factor: float, figures: Mapping[str, float], other: str) -> tuple[str, str, str]:
    ratio = figures[other] / figures[US]
    return f"{factor:g}x faster than {other}".removeprefix("1x "), times(ratio), verdict(ratio >= factor)


def first_result(expected: str, *arguments: str | Path) -> float:
    """From starting a Python process to the line that it prints. Its exit is not timed."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline() if process.stdout else ""
        seconds = time.perf_counter() - started
    if process.returncode or line.strip() != expected:
        raise RuntimeError(f"{arguments} printed {line!r} and ended with status {process.returncode}")
    return seconds


def in_new_process(name: str, how: str, folder: Path, expression: str, expected: str) -> float:
    return first_result(expected, Path(__file__).with_name("contenders.py"), name, how, folder, expression)


def small_work(folder: Path, quick: bool) -> Iterator[Row]:
    with clocks(folder, CONTENDERS, "x = 0") as calls:
        samplers = each(calls, "cell", "x = 1")
        found = interleaved(samplers, 3 if quick else 30, burst=10)
        yield row("`x = 1`", found, *at_most(1.5, found[US] / found["ipykernel"], "ipykernel"))

        turns = 300_000 if quick else 3_000_000
        samplers = each(calls, "cell", LOOP.format(turns))
        short = LOOP.format(turns // SMOLAGENTS_SHARE)
        samplers["smolagents"] = lambda: calls["smolagents"]("cell", short) * SMOLAGENTS_SHARE
        found = interleaved(samplers, 1 if quick else 7)
        yield row(f"a loop of {turns:,} turns", found, *at_most(1.1, found[US] / found[PLAIN], "plain `exec`"))

        found = interleaved(each(calls, "further_session"), 1 if quick else 7)
        yield row("a further session in a running process", found, *faster(10, found, "ipykernel"))


def after_pause(folder: Path, quick: bool) -> Iterator[Row]:
    """A model thinks between its cells, and meanwhile stepwell lets go of the store."""
    with clocks(folder, [US, "ipykernel"], "x = 0") as calls:

        def sample(name: str) -> float:
            time.sleep(PAUSE_SECONDS)
            return calls[name]("cell", "x = 1")

        found = interleaved({name: partial(sample, name) for name in calls}, 2 if quick else 21)
    outcome = at_most(1, found[US] / found["ipykernel"], "ipykernel")
    yield row(f"`x = 1` after a pause of {PAUSE_SECONDS} s", found, *outcome, absent="")


def large_frame(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes, rounds = (20, 1) if quick else (200, 4)
    with clocks(folder, WITH_PANDAS, frame_code(megabytes)) as calls:
        found = interleaved(each(calls, "cell", "x = 1"), rounds, burst=3)
        yield row(f"`x = 1` with a {megabytes} MB frame alive", found, *faster(25, found, "dill"))
        found = interleaved(each(calls, "show", "df.head()", "0.636962"), rounds, burst=3)
        yield row("`df.head()` on that frame", found, *faster(8, found, "dill"))
        found = interleaved(each(calls, "edit"), rounds, burst=3)
        yield row("change one number in that frame", found, *faster(5, found, "dill"))

        calls = {name: calls[name] for name in WITH_STATE}
        found = interleaved(each(calls, "edit_bytes"), 3)
        outcome = "at most 2 MB", size(found[US]), verdict(found[US] <= 2 * MB)
        yield row("store that change", found, *outcome, unit=size)

        for clock in calls.values():
            clock("mark")
        found = interleaved(each(calls, "rewind") | {"cell": partial(calls[US], "cell", "x = 1")}, rounds, burst=3)
        outcome = at_most(3, found[US] / found["cell"], "a trivial cell")
        yield row("rewind over a small cell, with that frame alive", found, *outcome)


def new_process(folder: Path, quick: bool) -> Iterator[Row]:
    def sample(name: str) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as new:
            return in_new_process(name, "new", Path(new), "1 + 1", "2")

    found = interleaved({name: partial(sample, name) for name in CONTENDERS}, 1 if quick else 5)
    yield row("new process to first result", found, *at_most(0.5, found[US] / found["ipykernel"], "ipykernel"))


def resume(folder: Path, quick: bool) -> Iterator[Row]:
    megabytes, pickled = 20 if quick else 200, str(folder / "frame.pickle")
    with clocks(folder, [*WITH_STATE, PLAIN], frame_code(megabytes)) as calls:
        calls[PLAIN]("cell", f"df.to_pickle({pickled!r})")
        for name in WITH_STATE:
            calls[name]("mark")
    rows = str(megabytes * MB // 80)
    samplers = {name: partial(in_new_process, name, "resume", folder / name, "len(df)", rows) for name in WITH_STATE}
    unpickle = f"import pandas, pickle; print(len(pickle.load(open({pickled!r}, 'rb'))), flush=True)"
    samplers[PLAIN] = partial(first_result, rows, "-c", unpickle)
    found = interleaved(samplers, 1 if quick else 5)
    outcome = at_most(1.5, found[US] / found[PLAIN], "importing pandas and unpickling")
    yield row(f"resume with {megabytes} MB, in a new process", found, *outcome)


def help_imports(folder: Path, quick: bool) -> Iterator[Row]:
    command = [sys.executable, "-X", "importtime", "-m", "stepwell", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    heavy = sorted(imported & {"pandas", "duckdb"})
    outcome = "imports neither pandas nor duckdb", ", ".join(heavy) or "neither", verdict(not heavy)
    yield ["`stepwell --help`", f"{len(lines) - 1} imports", *[""] * (len(CONTENDERS) - 1), *outcome]


if __name__ == "__main__":
    main(
        __doc__,
        ["Work", *CONTENDERS, "Target", "Measured", "Verdict"],
        {
            "small": small_work,
            "pause": after_pause,
            "frame": large_frame,
            "start": new_process,
            "resume": resume,
            "help": help_imports,
        },
        ["duckdb", "ipykernel", "smolagents", "rlms", "pydantic-monty", "dill"],
        NOTES,
    )
