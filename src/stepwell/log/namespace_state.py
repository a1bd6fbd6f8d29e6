"""The variables, bindings, files and notes at the end of a path."""

from dataclasses import dataclass, field

from stepwell.events import Assigned, CellFinished, Frame, InputAdded, LoggedEvent, Noticed
from stepwell.log.history import CellRecord, PathHistory
from stepwell.schema.state import FILE_PREFIX, Blob, Commit, Entry, Variable


@dataclass
class Namespace:
    manifest: dict[str, Entry] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    bindings: dict[str, str] = field(default_factory=dict)
    """The scope of each read-only name."""
    lazy: dict[str, str] = field(default_factory=dict)
    given: dict[str, Blob] = field(default_factory=dict)
    """What the host last assigned to each name, deleted since or not."""
    inputs: dict[str, InputAdded] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    step_id: str | None = None
    """The id of the latest event that changed the manifest."""

    def files(self) -> dict[str, Entry]:
        return {
            key.removeprefix(FILE_PREFIX): entry
            for key, entry in sorted(self.manifest.items())
            if key.startswith(FILE_PREFIX)
        }

    def apply(self, event: LoggedEvent, history: PathHistory) -> None:
        match event:
            case InputAdded():
                self.inputs[event.name] = event
            case Assigned():
                self._assign(event)
            case CellFinished(commit=Commit() as commit):
                self._close_cell(history.cells[event.cell], commit)
            case Noticed():
                for name in event.lost:
                    self.variables.pop(name, None)

    def _assign(self, event: Assigned) -> None:
        for name in (*event.removed, *event.values):
            self.bindings.pop(name, None)
            self.lazy.pop(name, None)
        if event.scope != "variable":
            self.bindings.update(dict.fromkeys((*event.values, *event.lazy), event.scope))
        self.lazy.update(event.lazy)
        self.given.update(event.values)
        self.advance(event.id, event.commit)

    def _close_cell(self, cell: CellRecord, commit: Commit) -> None:
        cell.progress = any(self.variables.get(name) != now for name, now in commit.variables.items())
        self.advance(cell.finished.id, commit)
        self.notes.update(cell.finished.notes)
        if cell.finished.frame:
            self._enter(cell.finished.frame)

    def _enter(self, frame: Frame) -> None:
        self.bindings = {name: self.bindings[old] for name, old in frame.bindings.items()}
        self.lazy = {}
        self.notes = {}

    def advance(self, step_id: str, commit: Commit) -> None:
        self.step_id = step_id
        for key, entry in commit.delta.items():
            if entry is None:
                self.manifest.pop(key, None)
            else:
                self.manifest[key] = entry
        for name, variable in commit.variables.items():
            if variable is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = variable
