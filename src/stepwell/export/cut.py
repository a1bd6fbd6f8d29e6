"""Cutting a path down to some of its cells, such as those behind one value."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from stepwell.agent.results import Result, cell_of
from stepwell.cells.inputs import change_of
from stepwell.display.plain_text import counted
from stepwell.errors import ConfigError
from stepwell.events import Assigned, CellFinished, InputAdded, TurnStarted
from stepwell.export.program import Code, Program, quoted
from stepwell.export.timeline import RanCell, Timeline, TimelineEntry
from stepwell.log import View
from stepwell.schema.state import Commit
from stepwell.session.provenance import steps_behind
from stepwell.session.transcript import Transcript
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


def timeline_of(transcript: Transcript, title: str | None, turns: Collection[int] | None, why: str | bool) -> Timeline:
    if turns is None and not why:
        return Timeline(transcript, title)
    # The session's title comes from its first question, which may be one that the reader should not see.
    timeline = Timeline(transcript, title or (None if 1 in (turns or ()) else "Analysis"))
    _select(timeline, turns, why)
    return timeline


def _select(timeline: Timeline, turns: Collection[int] | None, why: str | bool) -> None:
    """Keep only these turns, or only the lineage of a variable, a file or the latest answer, and all that they need."""
    view, transcript = timeline.view, timeline.transcript
    if turns is not None and why:
        raise ConfigError("choose either turns or a lineage to export, not both")
    if turns is not None and (not turns or any(number not in timeline.numbers.values() for number in turns)):
        raise ConfigError(f"this path has {counted(len(timeline.numbers), 'question')}, and turns are numbered from 1")
    if why:
        lineage = transcript.why(None if why is True else why)
        turns, inputs = [timeline.answered[-1].number] * (why is True) if timeline.answered else [], set(lineage.inputs)
        ends = {cell.checkpoint for cell in lineage.cells}
        cells = {id for id, record in view.history.cells.items() if record.checkpoint in ends}
    else:
        chosen = (turn for id, turn in view.turns.items() if timeline.numbers[id] in (turns or ()))
        cells = steps_behind(view, [cell.started.id for turn in chosen for cell in turn.cells if cell.finished.commit])
        inputs = {event.name for event in view.path if isinstance(event, InputAdded) and event.id in cells}
    kept: list[TimelineEntry] = []
    inside = False
    for entry in timeline.entries:
        inside = timeline.numbers[entry.id] in (turns or ()) if isinstance(entry, TurnStarted) else inside
        in_turn = inside and not (isinstance(entry, RanCell) and entry.cell.author == "user")
        if isinstance(entry, RanCell) and (why or not in_turn):
            supporting = bool(turns) and not in_turn
            kept += [dataclasses.replace(entry, supporting=supporting)] * (entry.record.started.id in cells)
        elif inside or isinstance(entry, InputAdded | Assigned):
            kept.append(entry)
        inside = inside and not isinstance(entry, Result)
    timeline.entries = needed(kept, inputs, [why] if isinstance(why, str) else ())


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
