"""Cutting a path down to some of its cells, such as those behind one value."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from stepwell.agent.results import cell_of
from stepwell.cells.inputs import change_of
from stepwell.events import Assigned, CellFinished, InputAdded
from stepwell.export.program import Code, Program, quoted
from stepwell.export.timeline import RanCell, TimelineEntry
from stepwell.log import View
from stepwell.schema.state import Commit
from stepwell.store import Store


def script_of(
    view: View, store: Store, cell_ids: Collection[str], inputs: Collection[str] = (), variables: Collection[str] = ()
) -> str:
    """A script that runs these cells and needs no other file than their inputs.

    It sets up the inputs and the host's values that the cells mention, and those in `inputs` and `variables`.
    """
    steps: list[TimelineEntry] = []
    for event in view.path:
        if isinstance(event, InputAdded | Assigned):
            steps.append(event)
        elif isinstance(event, CellFinished) and event.cell in cell_ids:
            record = view.history.cells[event.cell]
            steps.append(RanCell(len(steps) + 1, record, cell_of(record, view)))
    program = Program(_by_original_paths(needed(steps, inputs, variables)), view, store, None, script=True)
    sources = [program.setup, *(part.source for part in program.parts if isinstance(part, Code))]
    return "\n\n".join(filter(None, sources)) + "\n"


def needed(
    entries: Iterable[TimelineEntry], inputs: Collection[str] = (), variables: Collection[str] = ()
) -> list[TimelineEntry]:
    """Drop the inputs and the host's values that no cell among `entries` mentions, unless they are named."""
    entries = list(entries)
    code = "\n".join(entry.cell.code for entry in entries if isinstance(entry, RanCell))
    words = {*re.findall(r"\w+", code), *variables}
    kept: list[TimelineEntry] = []
    for entry in entries:
        if isinstance(entry, Assigned):
            values = {name: blob for name, blob in entry.values.items() if name in words}
            commit = Commit(
                variables={
                    name: entry.commit.variables.get(name) for name in values if entry.commit.variables.get(name)
                }
            )
            kept += [entry.model_copy(update={"values": values, "commit": commit})] if values else []
        elif not isinstance(entry, InputAdded) or entry.name in inputs or _mentions(code, entry):
            kept.append(entry)
    return kept


def _mentions(code: str, added: InputAdded) -> bool:
    return bool(re.search(rf"""["'/]{re.escape(added.name)}["'/]""", code)) or quoted(added.name) in code


def _by_original_paths(entries: list[TimelineEntry]) -> list[TimelineEntry]:
    """Let a cell that loads an unchanged table name its path, so that the script needs no link to it."""
    own_code = "\n".join(it.cell.code for it in entries if isinstance(it, RanCell) and it.cell.author != "host")
    direct: dict[str, str] = {}
    kept: list[TimelineEntry] = []
    for entry in entries:
        if isinstance(entry, InputAdded):
            loaded = f"load_table({quoted(entry.name)[:-1]}"
            direct.pop(loaded, None)
            on_disk = entry.origin in ("path", "folder") and entry.path.isprintable() and not change_of(entry)
            if entry.variable and on_disk and not _mentions(own_code, entry) and _is_loaded(entry, entries):
                direct[loaded] = f"load_table({quoted(entry.path)[:-1]}"
                continue
        elif isinstance(entry, RanCell) and entry.cell.author == "host":
            code = entry.cell.code
            for by_name, by_path in direct.items():
                code = code.replace(f'{by_name}"', f'{by_path}"').replace(f"{by_name}/", f"{by_path}/")
            entry = dataclasses.replace(entry, cell=dataclasses.replace(entry.cell, code=code))
        kept.append(entry)
    return kept


def _is_loaded(added: InputAdded, entries: list[TimelineEntry]) -> bool:
    return any(
        isinstance(it, RanCell) and it.cell.author == "host" and _mentions(it.cell.code, added) for it in entries
    )
