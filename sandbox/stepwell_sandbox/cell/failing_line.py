"""The types and shapes of the variables in the line at which a cell failed. No value is shown, and no code is run."""

import contextlib
import dis
import inspect
import linecache
import re
import traceback
from itertools import islice
from typing import Any

from stepwell_sandbox.cell import usual_slips
from stepwell_sandbox.cell.lookup import is_frame, is_known
from stepwell_sandbox.cell.namespace import CELL_PREFIX, Fixture
from stepwell_sandbox.summary.value_types import counted

_MOST_NAMES = 8
_READS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")


def describe_variables(error: BaseException) -> str:
    """One line on the innermost frame that runs a cell's code, and one of advice; or nothing."""
    places = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=False)
    in_cells = [(frame, place) for (frame, _), place in places if place.filename.startswith(CELL_PREFIX)]
    if not in_cells or isinstance(error, NameError | ImportError | MemoryError | SystemExit):
        return ""
    frame, place = in_cells[-1]
    lines = range(place.lineno or 0, (place.end_lineno or place.lineno or 0) + 1)
    source = "".join(linecache.getline(place.filename, number) for number in lines)
    names: list[str] = []
    for step in dis.get_instructions(frame.f_code):
        if step.opname.startswith(_READS) and step.positions and step.positions.lineno in lines:
            names += step.argval if isinstance(step.argval, tuple) else [step.argval]
    scope = {**frame.f_globals, **frame.f_locals}
    values: dict[str, Any] = {}
    for name in names:
        if name.isidentifier() and name in scope and not _is_code(value := scope[name]):
            values[name] = value
            with contextlib.suppress(Exception):
                values |= _columns(name, value, source)
    listed = [f"{name}: {_described(name, value)}" for name, value in islice(values.items(), _MOST_NAMES)]
    described = f"In that line, {'; '.join(listed)}\n" if listed else ""
    return described + usual_slips.advice(error, frame, source, values)


def _described(name: str, value: Any) -> str:
    with contextlib.suppress(Exception):
        return type(value).__name__ + _shape(value) if name.isidentifier() else f"dtype {value.dtype}"
    return type(value).__name__


def _is_code(value: Any) -> bool:
    return issubclass(type(value), type | Fixture) or inspect.ismodule(value) or inspect.isroutine(value)


def _shape(value: Any) -> str:
    if not is_known(value):
        return ""
    if is_frame(value):
        return f", {counted(len(value), 'row')} x {counted(len(value.columns), 'column')}"
    if hasattr(value, "dtype") and value.shape:
        return f", shape {value.shape}, dtype {value.dtype}"
    return f", length {len(value):,}" if hasattr(value, "__len__") else ""


def _columns(name: str, value: Any, source: str) -> dict[str, Any]:
    """Each column of a frame that the line names."""
    if not is_frame(value):
        return {}
    words = (quoted or attribute for _, quoted, attribute in re.findall(r"""(["'])(.*?)\1|\.(\w+)""", source))
    return {f"{name}[{word!r}]": value[word] for word in words if word in value.columns}
