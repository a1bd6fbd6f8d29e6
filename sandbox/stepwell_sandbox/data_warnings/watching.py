"""Wrapping a library's functions, tracing each call to its place in a cell, and collecting what checks find."""

import contextlib
import functools
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from stepwell_sandbox.cell.namespace import CELL_PREFIX
from stepwell_sandbox.summary.value_types import clip

_MAX_WARNINGS = 5
_MAX_CHARACTERS = 500
_FEW_RUNS = 10


@dataclass(frozen=True)
class Finding:
    """What went wrong in one call. `effect` follows the quoted code and holds no data; `values` may."""

    effect: str
    values: str = ""
    can_be_routine: bool = False
    """Whether some calls in a long loop, or for some groups, are expected to end like this."""
    looks_intended: bool = False


@dataclass
class Site:
    """A place in a cell's code that calls a watched function."""

    code: CodeType
    position: Any
    """The first and last line, and the first and last column."""
    in_callback: bool
    """Whether a library calls this code, as `groupby().apply` does for each group."""
    runs: int = 0
    faults: int = 0
    finding: Finding | None = None

    @functools.cached_property
    def source(self) -> tuple[str, str, str]:
        """The code before the call on its line, the call, and the code after it."""
        first, last, start, end = self.position
        lines = [linecache.getline(self.code.co_filename, number).encode() for number in range(first, last + 2)]
        text, stop = b"".join(lines), sum(map(len, lines[:-2])) + (end or len(lines[-2]))
        parts = (text[: start or 0], text[start or 0 : stop], text[stop:])
        before, call, after = (" ".join(part.decode(errors="replace").split()) for part in parts)
        return before, call, after


@dataclass(slots=True)
class WatchedCall:
    """One finished call of a watched function."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    site: Site
    entry: FrameType
    """The frame of the library function that the cell called."""

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.arguments[position] if position < len(self.arguments) else self.keywords.get(name, default)


Check = Callable[[WatchedCall], Callable[[], Finding] | None]
"""Gives `None` if a call is fine, or else a function that describes the fault, which is run once for each site."""

_sites: dict[tuple[int, Any, Check], Site] = {}
_by_instruction: dict[tuple[int, int, Check], Site] = {}


def watch(owner: Any, name: str, check: Check, entries: set[str]) -> None:
    """Check the calls of `owner.name` that a cell makes, directly or through the library functions in `entries`."""
    original = getattr(owner, name, None)
    if original is None:  # Private methods can change in a later version, which must still import.
        return
    inner, entries = original.__code__, {name, *entries}
    folder = sys.modules[original.__module__.partition(".")[0]].__path__[0]

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        try:  # noqa: SIM105
            _observe(check, folder, entries, arguments, keywords, result)
        except Exception:  # A check must never change what a cell does.
            pass
        return result

    # Libraries attribute a warning to the first frame outside their folder, which must remain the cell's.
    wrapper.__code__ = wrapper.__code__.replace(
        co_filename=inner.co_filename, co_name=name, co_firstlineno=inner.co_firstlineno
    )
    setattr(owner, name, functools.wraps(original)(wrapper))


def watch_warning(category: type[Warning], finding: Finding) -> None:
    """Report each place in a cell at which a library gives this warning, also if the cell has silenced it."""
    folder = sys.modules[category.__module__.partition(".")[0]].__path__[0]

    def check(_: WatchedCall) -> Callable[[], Finding]:
        return lambda: finding

    def initialise(warning: Warning, *arguments: object) -> None:
        Warning.__init__(warning, *arguments)
        with contextlib.suppress(Exception):
            _observe(check, folder, None, arguments, {}, None)

    category.__init__ = initialise  # type: ignore[assignment, method-assign]


def _observe(check: Check, folder: str, entries: set[str] | None, arguments: Any, keywords: Any, result: Any) -> None:
    entry = sys._getframe(1)
    while entry.f_back and entry.f_back.f_code.co_filename.startswith(folder):
        entry = entry.f_back
    caller = entry.f_back
    if not caller or not caller.f_code.co_filename.startswith(CELL_PREFIX):
        return
    if entries is not None and entry.f_code.co_name not in entries:
        return
    instruction = (id(caller.f_code), caller.f_lasti, check)
    if (site := _by_instruction.get(instruction)) is None:
        # The instruction that makes a call changes once the interpreter specialises it, but not its position.
        position = next(islice(caller.f_code.co_positions(), caller.f_lasti // 2, None))
        in_callback = caller.f_back is not None and caller.f_back.f_code.co_filename.startswith(folder)
        site = _sites.setdefault((id(caller.f_code), position, check), Site(caller.f_code, position, in_callback))
        _by_instruction[instruction] = site
    site.runs += 1
    if describe := check(WatchedCall(arguments, keywords, result, site, entry)):
        site.faults += 1
        site.finding = site.finding or describe()


def take() -> list[dict[str, Any]]:
    """The warnings since the last call, in the order of the steps, as the fields of `DataWarning`."""
    sites = list(_sites.values())
    _sites.clear()
    _by_instruction.clear()
    found = [_warning(site, site.finding) for site in sites if site.finding and not _is_routine(site, site.finding)]
    return found[:_MAX_WARNINGS]


def _is_routine(site: Site, finding: Finding) -> bool:
    return finding.can_be_routine and site.faults < site.runs and (site.in_callback or site.runs > _FEW_RUNS)


def _warning(site: Site, finding: Finding) -> dict[str, Any]:
    function = "" if site.code.co_name.startswith("<") else f", in {site.code.co_name}"
    times = f" (in {site.faults:,} of {site.runs:,} calls)" if site.runs > 1 else ""
    message = f"Line {site.position[0]}{function}: `{clip(site.source[1], 120)}` {finding.effect}{times}."
    fields = {"message": message, "values": finding.values}
    texts = {
        key: clip(text, _MAX_CHARACTERS).encode(errors="backslashreplace").decode() for key, text in fields.items()
    }
    return {**texts, "looks_intended": finding.looks_intended}
