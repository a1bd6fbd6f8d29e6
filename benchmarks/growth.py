"""Does anything grow faster than the work? Each case runs at its usual size and at ten times that.

The two sizes have a process and a store each, and take turns at being timed. The full scale needs about 3 GB of
memory and 3 GB in the temporary folder.
"""

import asyncio
import gc
import itertools
import queue
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import psutil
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
)

from stepwell import AsyncSession, Limits, ScriptedModel, Session

SAME, TENFOLD = 1, 10
TIME_SLACK, BYTES_SLACK = 1.5, 1.1
TWICE = 2 / TIME_SLACK
"""The growth whose limit is 2x."""
NOISE_BYTES = 2 * MB
NOTES = f"""\
Times are medians. Where the work stays the same, the limit is {TIME_SLACK}x. Where it grows tenfold, the limit is
ten times {TIME_SLACK} for time and ten times {BYTES_SLACK} for bytes, and a usual size under {size(NOISE_BYTES)}
counts as that much. Memory is what the host and its workers have gained since the session was empty. The sessions
that fill a store have one question each, and no worker."""


class Case:
    """One size of a case. `probes` maps what is timed to its method, and to how its work grows with the size."""

    title: str
    probes: ClassVar[dict[str, tuple[str, int]]] = {"`x = 1`": ("trivial", SAME)}
    rounds = 40

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.count = folder, count
        self.numbers = itertools.count()
        self.session = Session(store=folder)
        self.trivial()
        self.empty = _resident()
        self.build()

    def build(self) -> None:
        raise NotImplementedError

    def trivial(self) -> float:
        return timed(run, self.session, "x = 1")

    def memory(self) -> int:
        return _resident() - self.empty

    def stored(self) -> int:
        return folder_bytes(self.folder)

    def close(self) -> None:
        self.session.close()


class Frame(Case):
    title = "frame of {:,} and {:,} MB"
    probes: ClassVar = Case.probes | {"change one number": ("edit", TENFOLD)}
    rounds = 9

    def build(self) -> None:
        run(self.session, "import pandas")
        self.empty = _resident()
        run(self.session, frame_code(self.count))

    def edit(self) -> float:
        return timed(run, self.session, f"df.iloc[5, 3] = {next(self.numbers)}.5")


class Cells(Case):
    title = "{:,} and {:,} cells"
    probes: ClassVar = Case.probes | {
        "rewind over one cell": ("rewind", TWICE),
        "resume and `x = 1`": ("resume", TWICE),
        "resume and `why`, which reads the whole log": ("resume_and_trace", TENFOLD),
    }
    rounds = 11

    def build(self) -> None:
        for number in range(self.count):
            run(self.session, f"v{number % 20} = [{number}] * 10\nprint(v{number % 20})")

    def rewind(self) -> float:
        checkpoint = self.session.head
        run(self.session, "v0 = None")
        return timed(self.session.rewind, checkpoint)

    def resume(self) -> float:
        self.session.close()
        started = time.perf_counter()
        self.session = Session.resume(self.session.id, store=self.folder)
        return time.perf_counter() - started + self.trivial()

    def resume_and_trace(self) -> float:
        return self.resume() + timed(self.session.why, "v1")


class Variables(Case):
    title = "{:,} and {:,} variables"
    probes: ClassVar = Case.probes | {"change one with a library's help": ("edit", SAME)}

    def build(self) -> None:
        run(self.session, "\n".join(["import random", *(f"v{n} = [{n}, 'item {n}']" for n in range(self.count))]))

    def edit(self) -> float:
        return timed(run, self.session, "v7.append(random.random())")


class Sessions(Case):
    title = "{:,} and {:,} sessions in a store"
    probes: ClassVar = Case.probes | {
        "a further session": ("further", SAME),
        "list the latest 20": ("listing", TENFOLD),
    }
    rounds = 15

    def build(self) -> None:
        async def fill(numbers: Iterator[int]) -> None:
            for number in numbers:
                async with AsyncSession(ScriptedModel(["Yes."]), store=self.folder, mode="tools") as session:
                    await session.ask(f"Is this question {number}?")

        async def together() -> None:
            numbers = iter(range(self.count - 1))
            await asyncio.gather(*(fill(numbers) for _ in range(32)))

        asyncio.run(together())

    def further(self) -> float:
        return timed(_short_session, self.folder)

    def listing(self) -> float:
        return timed(lambda: self.session.store.sessions(limit=20))


class AtOnce(Case):
    title = "{:,} and {:,} sessions at once"
    probes: ClassVar = {"time for each cell, when all run": ("all_run", SAME)}
    rounds = 9

    def build(self) -> None:
        self.threads = ThreadPoolExecutor(self.count)
        self.sessions = list(self.threads.map(lambda _: Session(store=self.folder), range(self.count)))
        self.all_run()

    def all_run(self) -> float:
        def cells(session: Session) -> None:
            for _ in range(3):
                run(session, "x = 1")

        return timed(lambda: list(self.threads.map(cells, self.sessions))) / (3 * self.count)

    def close(self) -> None:
        for session in (self.session, *self.sessions):
            session.close()
        self.threads.shutdown()


def compare(case: type[Case], usual: int, quick_usual: int, folder: Path, quick: bool) -> Iterator[Row]:
    count = quick_usual if quick else usual
    title = case.title.format(count, 10 * count)
    with apart(case, folder / "small", count) as small, apart(case, folder / "large", 10 * count) as large:
        for work, method in (("memory", "memory"), ("store", "stored")):
            first, second = small(method), large(method)
            limit = TENFOLD * BYTES_SLACK
            yield _row(title, work, first, second, size, limit, second <= limit * max(first, NOISE_BYTES))
        for work, (method, factor) in case.probes.items():
            samplers = {"small": partial(small, method), "large": partial(large, method)}
            first, second = interleaved(samplers, 3 if quick else case.rounds).values()
            yield _row(title, work, first, second, duration, factor * TIME_SLACK)


class Turn:
    """A turn whose scripted model replies only when it is told to, so that each step can be timed by itself."""

    def __init__(self, folder: Path, window: int, characters: int) -> None:
        self.asked: queue.Queue[Any] = queue.Queue()
        self.replies: queue.Queue[str] = queue.Queue()
        self.numbers = itertools.count()
        self.session = Session(
            ScriptedModel(self._reply, window=window),
            cheap_model=ScriptedModel(lambda _: "Parts of the text were read."),
            store=folder,
            bindings={"text": "all is well\n" * (characters // 12)},
            limits=Limits(steps=1000),
        )
        self.thread = ThreadPoolExecutor(1)
        self.result = self.thread.submit(self.session.ask, "What does the text say?")
        self.result.add_done_callback(lambda _: self.asked.put(None))
        self._await_request()

    def step(self) -> float:
        """From the model's reply to its next request."""
        started, number = time.perf_counter(), next(self.numbers)
        self.replies.put(f"```python\npart = text[{number}:{number + 60}]\nprint(part)\n```")
        self._await_request()
        return time.perf_counter() - started

    def sent(self) -> int:
        return len((self.request.system + "".join(message.text for message in self.request.messages)).encode())

    def close(self) -> None:
        self.replies.put("That all is well.")
        result = self.result.result()
        self.session.close()
        self.thread.shutdown()
        if result.status != "finished" or not all(cell.ok for cell in result.cells):
            raise RuntimeError(f"the turn ended as {result.status}, or one of its cells failed")

    def _reply(self, request: Any) -> str:
        self.asked.put(request)
        return self.replies.get()

    def _await_request(self) -> None:
        self.request = self.asked.get()
        if self.request is None:
            raise RuntimeError(f"the turn ended early: {self.result.result().reason}")


def steps(folder: Path, quick: bool) -> Iterator[Row]:
    last = 50 if quick else 500
    for window in (8_000, 1_000_000):
        with (
            apart(Turn, folder / f"a{window}", window, MB) as early,
            apart(Turn, folder / f"b{window}", window, MB) as late,
        ):
            for turn, step in ((late, last), (early, 10)):
                for _ in range(step - 8):
                    turn("step")
            first, second = interleaved({10: partial(early, "step"), last: partial(late, "step")}, 15).values()
        title = f"the 15 steps around 10 and {last}"
        yield _row(title, f"time for a step, window of {window:,} tokens", first, second, duration, TIME_SLACK)


def binding(folder: Path, quick: bool) -> Iterator[Row]:
    def sent(megabytes: int) -> int:
        with apart(Turn, folder / str(megabytes), 8_000, megabytes * MB) as turn:
            for _ in range(5):
                turn("step")
            return int(turn("sent"))

    usual = 1 if quick else 5
    # The prompt states the binding's size, which takes a digit more.
    yield _row(f"binding of {usual} and {10 * usual} MB", "sent in a step", sent(usual), sent(10 * usual), size, 1.01)


class Soak:
    def __init__(self, folder: Path) -> None:
        self.store, self.temporary = folder / "store", folder / "temporary"
        self.temporary.mkdir()
        tempfile.tempdir = str(self.temporary)

    def held_after(self, sessions: int) -> dict[str, int]:
        for number in range(sessions):
            _short_session(self.store, eventful=number % 20 == 0)
        time.sleep(1)  # An idle store lets go of its files.
        gc.collect()
        family = _family()
        return {
            "processes (the host and its fork server)": len(family),
            "descriptors": sum(process.num_fds() for process in family),
            "threads": sum(process.num_threads() for process in family),
            "temporary files and folders": len(list(self.temporary.rglob("*"))),
        }

    def close(self) -> None:
        pass


def soak(folder: Path, quick: bool) -> Iterator[Row]:
    count = 20 if quick else 1000
    with apart(Soak, folder) as host:
        before, after = host("held_after", 1), host("held_after", count - 1)
    for what, first in before.items():
        figures = str(first), str(after[what]), f"{after[what] - first:+}"
        yield [f"after 1 and {count:,} sessions", what, *figures, "+0", verdict(after[what] <= first)]


def _short_session(store: Path, eventful: bool = False) -> None:
    with Session(store=store) as session:
        run(session, "x = 1")
        if eventful:
            run(session, "from pathlib import Path\nPath('note.txt').write_text('kept')")
            session.run("import os\nos._exit(1)")
            with session.fork() as fork:
                run(fork, "assert x == 1")


def _family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _resident() -> int:
    return sum(process.memory_info().rss for process in _family())


def _row(
    title: str, work: str, first: float, second: float, unit: Callable[[float], str], limit: float, met: bool = False
) -> Row:
    ratio = times(second / first) if first > 0 else ""
    return [title, work, unit(first), unit(second), ratio, times(limit), verdict(met or second <= limit * first)]


if __name__ == "__main__":
    main(
        __doc__,
        ["Case", "Measure", "Usual", "Large", "Growth", "Limit", "Verdict"],
        {
            "frame": partial(compare, Frame, 200, 5),
            "cells": partial(compare, Cells, 500, 20),
            "variables": partial(compare, Variables, 200, 50),
            "sessions": partial(compare, Sessions, 1000, 20),
            "at-once": partial(compare, AtOnce, 5, 1),
            "steps": steps,
            "binding": binding,
            "soak": soak,
        },
        ["duckdb"],
        NOTES,
    )
