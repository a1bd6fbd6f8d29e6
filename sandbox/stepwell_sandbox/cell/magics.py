"""What IPython's magics do in a cell. `wire.magic_syntax` turns each into a call of one of these methods."""

import glob
import io
import os
import re
import resource
import shlex
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell_sandbox.cell.namespace import Fixture
from stepwell_sandbox.wire.magic_syntax import MAGICS

_TIMEIT_OPTIONS = re.compile(r"((?:-[qoc]*[nrp] *\d+\s*|-[qoc]+\s+)*)(.*)", re.DOTALL)


@dataclass
class CapturedOutput:
    """What `%%capture name` binds."""

    stdout: str
    stderr: str

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)

    __call__ = show


class Magics(Fixture):
    def __init__(self) -> None:
        super().__init__(MAGICS)
        self._clocks: list[tuple[float, resource.struct_rusage]] = []
        self._streams: tuple[Any, Any] = sys.stdout, sys.stderr

    def start_clock(self) -> None:
        self._clocks.append((time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)))

    def stop_clock(self, value: Any = None) -> Any:
        wall, now, (started, before) = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF), self._clocks.pop()
        user, system = now.ru_utime - before.ru_utime, now.ru_stime - before.ru_stime
        print(f"CPU times: user {_duration(user)}, sys: {_duration(system)}, total: {_duration(user + system)}")
        print(f"Wall time: {_duration(wall - started)}")
        return value

    def timeit(self, line: str, body: str | None = None) -> Any:
        """Takes IPython's `-n`, `-r`, `-q` and `-o`. With a `body`, the rest of the line is the set-up."""
        import getopt
        import statistics
        import timeit

        flags, code = _TIMEIT_OPTIONS.fullmatch(line).groups()  # type: ignore[union-attr]
        options = dict(getopt.getopt(flags.split(), "n:r:p:qoc")[0])
        setup, statement = ("", code) if body is None else (code, body)
        caller = sys._getframe(1)
        for source in (setup, statement):
            caller.f_builtins["compile"](source, "<timeit>", "exec")  # That of cells checks it, and notes its names.
        in_function = caller.f_locals is not caller.f_globals
        scope = {**caller.f_globals, **caller.f_locals} if in_function else caller.f_globals
        timer = timeit.Timer(statement.strip("\n") or "pass", setup or "pass", globals=scope)
        loops, repeat = int(options.get("-n", 0)), int(options.get("-r", 7))
        loops = loops or next(10**power for power in range(10) if timer.timeit(10**power) >= 0.2 or power == 9)
        runs = timer.repeat(repeat, loops)
        if "-q" not in options:
            mean, spread = statistics.fmean(runs) / loops, statistics.pstdev(runs) / loops
            counts = f"{repeat} run{'s' * (repeat != 1)}, {loops:,} loop{'s' * (loops != 1)} each"
            print(f"{_duration(mean)} ± {_duration(spread)} per loop (mean ± std. dev. of {counts})")
        if "-o" not in options:
            return None
        from IPython.core.magics.execution import TimeitResult

        return TimeitResult(loops, repeat, min(runs) / loops, max(runs) / loops, runs, 0, 3)  # type: ignore[no-untyped-call, unused-ignore]

    def who_ls(self, types: str, scope: Mapping[str, Any]) -> list[str]:
        wanted = types.split()
        names = (name for name in scope if isinstance(name, str) and not name.startswith("_"))
        return sorted(name for name in names if not wanted or type(scope[name]).__name__ in wanted)

    def who(self, types: str, scope: Mapping[str, Any]) -> None:
        print("\t".join(self.who_ls(types, scope)) or "There are no such variables.")

    def whos(self, types: str, scope: Mapping[str, Any]) -> None:
        from stepwell_sandbox.summary import summarize

        rows = [("Variable", "Type", "Data/Info")]
        for name in self.who_ls(types, scope):
            summary = summarize(scope[name])
            info = summary["preview"] if summary["whole"] and "\n" not in summary["preview"] else ""
            rows.append((name, summary["type"], (info or summary["size"] or summary["shape"])[:60]))
        name_width, type_width = (max(len(row[column]) for row in rows) for column in (0, 1))
        print("\n".join(f"{name:{name_width}}   {kind:{type_width}}   {info}".rstrip() for name, kind, info in rows))

    def help(self, value: Any, *, source: bool) -> None:
        from stepwell_sandbox.cell.help_text import help_text

        print(help_text(value, source=source))

    def pwd(self, line: str) -> str:
        return os.getcwd()

    def ls(self, line: str) -> None:
        for folder in [word for word in shlex.split(line) if not word.startswith("-")] or ["."]:
            paths = Path(folder).iterdir() if os.path.isdir(folder) else map(Path, glob.glob(folder))
            print(*sorted(path.name + "/" * path.is_dir() for path in paths), sep="\n")

    def script(self, line: str) -> str:
        """The source that `%run` executes."""
        name = line.removeprefix("-i ").strip("'\" ")
        return Path(name if os.path.exists(name) else f"{name}.py").read_text()

    def reset(self, line: str, scope: dict[str, Any]) -> None:
        for name in self.who_ls("", scope):
            del scope[name]

    def env(self, line: str) -> Any:
        name, *value = re.split(r"\s*=\s*|\s+", line, maxsplit=1)
        if not value:
            return os.environ[name] if name else dict(os.environ)
        os.environ[name] = value[0]
        return None

    def pip(self, line: str) -> None:
        """A notebook that installs what is already there runs as written."""
        from stepwell_sandbox.cell.missing_packages import check_installed

        print(check_installed(line))

    def writefile(self, line: str, body: str) -> None:
        name = re.sub(r"^(-a|--append)\s+", "", line)
        path, append = Path(name.strip("'\"")), name != line
        print(("Appending to" if append else "Overwriting") if path.exists() else "Writing", path)
        with path.open("a" if append else "w") as file:
            file.write(body)

    def start_capture(self) -> None:
        self._streams, sys.stdout, sys.stderr = (sys.stdout, sys.stderr), io.StringIO(), io.StringIO()

    def stop_capture(self, value: Any = None) -> CapturedOutput:
        out, err = (stream.getvalue() if isinstance(stream, io.StringIO) else "" for stream in (sys.stdout, sys.stderr))
        sys.stdout, sys.stderr = self._streams
        return CapturedOutput(out, err)


def _duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{seconds // 60:.0f}min {seconds % 60:.0f}s"
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e3, "ms"), (1e6, "μs")) if seconds * s >= 0.9995), (1e9, "ns"))
    return f"{seconds * scale:.3g} {unit}"
