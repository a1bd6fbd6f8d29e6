"""What the measuring programs share: processes of their own, interleaved samples, sizes and the report."""

import argparse
import contextlib
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

if TYPE_CHECKING:
    from stepwell import Cell, Session

K = TypeVar("K")
MB = 1_000_000
Row = Sequence[str]
Part = Callable[[Path, bool], Iterable[Row]]
"""Takes an empty folder and whether to be quick, and gives rows whose last column is the verdict."""

_held: Any = None


@contextlib.contextmanager
def apart(kind: Callable[..., Any], *arguments: Any) -> Iterator[Callable[..., Any]]:
    """Make an object in a new process, so that its imports and memory are its own, and call its methods by name."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_make, kind, arguments).result()
        try:
            yield lambda method, *given: process.submit(_call, method, given).result()
        finally:
            process.submit(_call, "close", ()).result()


def _make(kind: Callable[..., Any], arguments: Sequence[Any]) -> None:
    global _held
    _held = kind(*arguments)


def _call(method: str, arguments: Sequence[Any]) -> Any:
    return getattr(_held, method)(*arguments)


def timed(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def interleaved(samplers: Mapping[K, Callable[[], float]], rounds: int, burst: int = 1) -> dict[K, float]:
    """The median of each sampler. They take turns, a different one first each round, so that load hits all alike."""
    keys = list(samplers)
    samples: dict[K, list[float]] = {key: [] for key in keys}
    for turn in range(rounds):
        first = turn % len(keys)
        for key in keys[first:] + keys[:first]:
            samples[key] += [samplers[key]() for _ in range(burst)]
    return {key: median(values) for key, values in samples.items()}


def run(session: "Session", code: str) -> "Cell":
    """A failed cell must not pass for a fast one."""
    cell = session.run(code)
    if cell.error:
        raise RuntimeError(f"{code!r} failed with {cell.error.type}: {cell.error.message}")
    return cell


def frame_code(megabytes: int) -> str:
    """A cell that makes `df`: ten columns of random numbers, which neither compress nor repeat."""
    numbers = f"np.random.default_rng(0).random((10, {megabytes * MB // 80})).T"
    return (
        f"import numpy as np\nimport pandas as pd\ndf = pd.DataFrame({numbers}, columns=list('abcdefghij'), copy=False)"
    )


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def workers() -> list[psutil.Process]:
    """They are the descendants of the fork server, which is a child of this process."""
    return [worker for child in psutil.Process().children() for worker in child.children(recursive=True)]


def duration(seconds: float) -> str:
    milliseconds = seconds * 1000
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def size(count: float) -> str:
    return f"{count / MB:,.1f} MB" if abs(count) >= MB else f"{count / 1000:,.1f} kB"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def main(
    about: str | None, header: Row, parts: Mapping[str, Part], packages: Sequence[str] = (), notes: str = ""
) -> None:
    """Run the parts that the command line asks for, and print their rows as a Markdown table."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=list(parts), help="run this part; may be repeated")
    parser.add_argument("--quick", action="store_true", help="small sizes and few samples, to try the program")
    options = parser.parse_args()
    # Without bytecode, every new process would be timed compiling its libraries.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    started, load = time.monotonic(), os.getloadavg()[0]
    _print_row(header)
    _print_row(["---"] * len(header))
    for name in options.only or parts:
        with tempfile.TemporaryDirectory(prefix="measure-") as folder:
            for row in parts[name](Path(folder), options.quick):
                _print_row(row)
    if notes:
        print(f"\n{notes}")
    if options.quick:
        print("\nQuick scale: the targets are meant for the full one.")
    print(f"\n{_machine()}; {', '.join(f'{name} {version(name)}' for name in ('stepwell', 'pandas', *packages))}.")
    print(f"Load average {load:.1f} before and {os.getloadavg()[0]:.1f} after {time.monotonic() - started:.0f} s.")


def _print_row(row: Row) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def _machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    return f"{platform.system()} {platform.release()}, {hardware}; Python {sys.version.split()[0]}"
