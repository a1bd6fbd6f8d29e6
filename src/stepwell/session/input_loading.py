"""Bringing the user's tables and files into a session."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepwell.cells.calls import CellCapabilities
from stepwell.cells.inputs import fingerprint, locate
from stepwell.cells.names import check_names, variable_for
from stepwell.cells.target_state import reserved_names
from stepwell.errors import InputError
from stepwell.events import CellStarted, InputAdded
from stepwell.log import CellRecord
from stepwell.session.arguments import listed
from stepwell.session.wiring import Runtime


@dataclass(frozen=True)
class InputFile:
    """A file for cells to read. A table is also loaded into a variable, by an ordinary cell."""

    name: str
    path: Path
    is_table: bool = False
    variable: str | None = None
    options: Mapping[str, Any] | None = None


def table(given: Any, variable: str | None = None, options: Mapping[str, Any] | None = None) -> InputFile:
    if not isinstance(given, str | os.PathLike):
        kind = type(given).__name__
        raise InputError(f"data= takes the paths of table files; pass a {kind} as variables={{'name': value}}")
    name, path = locate(given)
    if path.is_dir():
        raise InputError(f"{given} is a folder; name the table files in it, or pass it as files=")
    return InputFile(name, path, True, variable, options)


def sources(data: Any, files: Any) -> list[InputFile]:
    """Fails on a file that cannot be read, before anything has started."""
    several = isinstance(data, Sequence | set) or hasattr(data, "__next__")
    tables = []
    for entry in () if data is None else listed(data) if several else [data]:
        named = entry.items() if isinstance(entry, Mapping) else [(None, entry)]
        tables += [table(path, variable) for variable, path in named]
    plain = [InputFile(*locate(path)) for path in (() if files is None else listed(files))]
    paths: dict[str, Path] = {}
    for source in plain:
        if paths.setdefault(source.name, source.path) != source.path:
            raise InputError(f"two files are named {source.name}, and cells see files by name; rename one")
    return [*plain, *(_apart(source, paths) for source in dict.fromkeys(tables))]


def _apart(source: InputFile, paths: dict[str, Path]) -> InputFile:
    """Tables of one name from two folders, such as 2024/sales.csv and 2025/sales.csv, both load."""
    stem, dot, suffixes = source.name.partition(".")
    name, number = source.name, 1
    while paths.setdefault(name, source.path) != source.path:
        number += 1
        name = f"{stem}_{number}{dot}{suffixes}"
    return replace(source, name=name)


def not_yet_loaded(runtime: Runtime, wanted: Sequence[InputFile]) -> list[InputFile]:
    """The same file passed again on a resume must not overwrite the work on its variable."""
    inputs = runtime.view.namespace.inputs
    available = runtime.executor.inputs.paths(inputs)
    return [source for source in wanted if source.name not in available or not _same(inputs[source.name], source)]


def _same(added: InputAdded, source: InputFile) -> bool:
    if source.is_table and (not added.variable or source.variable not in (None, added.variable)):
        return False
    return added.path == str(source.path) if source.path.is_dir() else added.digest == fingerprint(source.path)


async def load(runtime: Runtime, wanted: Sequence[InputFile]) -> list[CellRecord]:
    cells = []
    for source in wanted:
        variable = _variable(runtime, source) if source.is_table else None
        await add(runtime, source.name, source.path, variable)
        if variable:
            cells.append(await read_table(runtime, source.name, variable, source.options or {}))
    return cells


async def add(runtime: Runtime, name: str, path: Path, variable: str | None) -> None:
    if any(file.partition("/")[0] == name for file in runtime.view.namespace.files()):
        raise InputError(f"a cell has already written a file named {name}; rename the file that you are adding")
    await runtime.log_options()
    stored_mb = runtime.options.limits.stored_input_mb
    await runtime.journal.commit(
        await asyncio.to_thread(runtime.executor.inputs.record, name, path, variable, stored_mb)
    )


async def read_table(runtime: Runtime, name: str, variable: str, options: Mapping[str, Any]) -> CellRecord:
    arguments = "".join(f", {option}={value!r}" for option, value in options.items())
    code = f"{variable} = load_table({quoted(name)}{arguments})"
    cell = await runtime.executor.run(CellStarted(code=code, author="host"), CellCapabilities())
    if error := cell.finished.output.error:
        raise InputError(error.message if name in error.message else f"cannot load {name}: {error.message}")
    return cell


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _variable(runtime: Runtime, source: InputFile) -> str:
    namespace, reserved = runtime.view.namespace, reserved_names(runtime.view)
    if source.variable is not None:
        check_names([source.variable], reserved, namespace.bindings)
        return source.variable
    return variable_for(source.name, reserved, namespace.variables.keys() | namespace.bindings.keys())
