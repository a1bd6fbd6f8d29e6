"""Bringing the user's inputs into a session. Each is one `InputAdded`, and for a table one cell that loads it."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.cells.calls import CellCapabilities
from stepwell.cells.inputs import change_of, fingerprint, frame_digest, how_to_update
from stepwell.cells.names import check_names, variable_for
from stepwell.cells.target_state import reserved_names
from stepwell.errors import ConfigError, InputError
from stepwell.events import CellStarted, InputAdded
from stepwell.log import CellRecord
from stepwell.session.arguments import listed
from stepwell.session.wiring import Runtime
from stepwell.sources.input_sources import InputSource, place_of, plain_file, table

__all__ = ["InputSource", "code_after_swap", "load", "named_sources", "not_yet_loaded", "sources", "swap", "table"]


def sources(data: Any, files: Any) -> list[InputSource]:
    """Fails on a file that cannot be read, before anything has started."""
    plain = [plain_file(path) for path in (() if files is None else listed(files))]
    paths: dict[str, str] = {}
    for source in plain:
        if paths.setdefault(source.name, source.path) != source.path:
            raise InputError(f"two files are named {source.name}, and cells see files by name; rename one")
    tables: dict[object, InputSource] = {}
    for source in _tables(data):
        if source.origin == "frame" and not source.variable:
            source = replace(
                source, name=_free_name(source.name, [other.variable or other.name for other in tables.values()])
            )
        tables.setdefault((source.place, source.variable), source)
    return [*plain, *tables.values()]


def _tables(data: Any) -> list[InputSource]:
    several = (isinstance(data, Sequence | set) or hasattr(data, "__next__")) and not hasattr(data, "render_as_string")
    entries = () if data is None else listed(data) if several else [data]
    named = (entry.items() if isinstance(entry, Mapping) else [(None, entry)] for entry in entries)
    return [table(given, variable) for pairs in named for variable, given in pairs]


async def load(runtime: Runtime, wanted: Sequence[InputSource]) -> list[CellRecord]:
    cells = []
    for source in wanted:
        added = await _add(runtime, source, _variable(runtime, source) if source.is_table else None)
        if added.variable:
            arguments = "".join(f", {option}={value!r}" for option, value in source.options.items())
            code = f"{added.variable} = load_table({_argument(added)}{arguments})"
            cells.append(await runtime.executor.run(CellStarted(code=code, author="host"), CellCapabilities()))
            if error := cells[-1].finished.output.error:
                named = added.name in error.message
                raise InputError(error.message if named else f"cannot load {added.name}: {error.message}")
    return cells


async def _add(runtime: Runtime, source: InputSource, variable: str | None, name: str | None = None) -> InputAdded:
    namespace = runtime.view.namespace
    written = {file.partition("/")[0] for file in namespace.files()}
    if variable and not name:
        # Tables of one name from two places, such as 2024/sales.csv and 2025/sales.csv, both load.
        place = replace(source, variable=variable).place
        taken = [other for other, added in namespace.inputs.items() if place_of(added) != place]
        has_file_name = source.origin in ("path", "folder")
        name = _free_name(source.name, taken) if has_file_name else _free_name(variable, [*taken, *written])
    source = replace(source, name=name or source.name)
    if source.name in written:
        raise InputError(f"a cell has already written a file named {source.name}; rename the file that you are adding")
    await runtime.log_options()
    return await runtime.journal.commit(await runtime.executor.inputs.record(source, variable, runtime.options.limits))


def _free_name(name: str, taken: Sequence[str]) -> str:
    stem, dot, suffixes = name.partition(".")
    candidates = (name, *(f"{stem}_{number}{dot}{suffixes}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _argument(added: InputAdded) -> str:
    """What the loading cell passes to `load_table`."""
    return json.dumps(f"{added.name}/{added.pattern}" if added.pattern else added.name, ensure_ascii=False)


def _variable(runtime: Runtime, source: InputSource) -> str:
    namespace, reserved = runtime.view.namespace, reserved_names(runtime.view)
    if source.variable is not None:
        check_names([source.variable], reserved, namespace.bindings)
        return source.variable
    for added in namespace.inputs.values():
        held = namespace.variables.get(added.variable or "")
        if source.url and added.variable and added.path == source.path and held and held.type == "RemoteDatabase":
            return added.variable  # A database is loaded again to give its password, or to see its new tables.
    return variable_for(source.name, reserved, namespace.variables.keys() | namespace.bindings.keys())


# Resuming


async def not_yet_loaded(runtime: Runtime, wanted: Sequence[InputSource]) -> list[InputSource]:
    """Those of a resume's inputs that the session lacks. Call it before the worker starts.

    An input that is passed again never overwrites the work on its variable, even if it has changed since.
    """
    missing = []
    for source in wanted:
        added = await asyncio.to_thread(_earlier, runtime.view.namespace.inputs, source)
        if not (added and await _keep(runtime, added, source)):
            missing.append(source)
    return missing


def _earlier(inputs: Mapping[str, InputAdded], source: InputSource) -> InputAdded | None:
    """The input that this one repeats: it comes from the same place, or has the same name and content."""
    fitting = [
        added
        for added in reversed(list(inputs.values()))
        if (added.variable and source.variable in (None, added.variable)) or not source.is_table
    ]
    if same_place := [added for added in fitting if place_of(added) == source.place]:
        return next((added for added in same_place if source.is_table or added.name == source.name), None)
    moved = (added for added in fitting if added.name == source.name and Path(source.path).is_file())
    return next((added for added in moved if added.digest == fingerprint(Path(source.path))), None)


async def _keep(runtime: Runtime, added: InputAdded, source: InputSource) -> bool:
    """Whether the earlier input stands. If it does not, nothing is said of it, since it is about to be replaced."""
    inputs = runtime.executor.inputs
    if source.url:
        await inputs.connect(source, added.variable, runtime.options.limits, lambda connection: None)
    notice = await asyncio.to_thread(inputs.find, added)
    if source.origin == "frame" and await asyncio.to_thread(frame_digest, source) != added.digest:
        notice = f"The frame given as {added.variable} has changed, and was not loaded again. {how_to_update(added)}"
    in_use = source.is_table and added.variable in runtime.view.namespace.variables
    changed = place_of(added) == source.place and notice and await asyncio.to_thread(change_of, added)
    if not inputs.paths({added.name: added}) or (changed and not in_use):
        return False
    if notice and (place_of(added) == source.place):
        inputs.untold[added.id] = notice
    return True


# Replaying on other data


def named_sources(data: Any, inputs: Mapping[str, InputAdded]) -> dict[str, InputSource]:
    """Each new input by the name of the one that it replaces: as given, or else by its name or position."""
    known = {name: name for name in inputs} | {added.variable: name for name, added in inputs.items() if added.variable}
    new = _tables(data)
    tables = [name for name, added in inputs.items() if added.variable] or list(inputs)
    by_position = len(new) == len(tables) and not any(source.variable or source.name in inputs for source in new)
    keys = tables if by_position else [source.variable or source.name for source in new]
    for key in keys:
        if key not in known:
            choices = ", ".join(added.variable or name for name, added in inputs.items()) or "it has no inputs"
            raise ConfigError(f"{key} matches no input of the session; name the one that it replaces ({choices})")
    return {known[key]: source for key, source in zip(keys, new, strict=True)}


async def swap(runtime: Runtime, old: InputAdded, source: InputSource) -> InputAdded:
    """Add `source` in the place of another session's input, under its name unless that would hide the format."""
    if not old.variable and source.origin in ("frame", "database"):
        raise ConfigError(f"{old.name} was given as a file for cells to read, so only a file can replace it")
    suffixes = {Path(each.name).suffix.lower() if each.origin == "path" else "" for each in (old, source)}
    return await _add(runtime, source, old.variable, old.name if len(suffixes) == 1 or not old.variable else None)


def code_after_swap(code: str, old: InputAdded, new: InputAdded) -> str:
    """The cell that loaded `old`, made to load `new`. Any other cell is returned as it is."""
    start = f"{old.variable} = load_table({_argument(old)}"
    if not code.startswith(start):
        return code
    rest = ")" if new.origin in ("frame", "database") else code.removeprefix(start)
    return f"{new.variable} = load_table({_argument(new)}{rest}"
