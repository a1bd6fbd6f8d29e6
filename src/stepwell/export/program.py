"""A path as the parts of a program: text to read, and code to run after a few lines of setup."""

import importlib.util
import json
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwell.agent.results import Cell, Result
from stepwell.display.caveats import caveats
from stepwell.display.charts import chart_of
from stepwell.display.plain_text import plain
from stepwell.events import Assigned, CallFinished, InputAdded, OptionsChanged, SessionStarted, TurnStarted
from stepwell.export import source_edits
from stepwell.export.program_data import ProgramData
from stepwell.export.revisions import Mark
from stepwell.export.timeline import Notice, Prose, RanCell, TimelineEntry
from stepwell.export.translation import Translator, runs
from stepwell.log import View
from stepwell.store import Store
from stepwell.util.text import clip, parse

_FUNCTIONS = ("__magics__", "continue_as", "display", "load_table", "note", "sql", "submit")
_HELPERS = """CellEnded InlineRecording Recording expected_error fix_hash_seed may_end_early run_async
save_charts_in save_figures_in"""
_RECORDED = ("history", "llm_query", "llm_query_batch", "spawn")
_PANDAS = """\
import pandas

# The text of a frame, as it was in the session.
pandas.set_option("display.max_columns", 500, "display.max_colwidth", 200, "display.expand_frame_repr", False)"""
_TEXT_CHARS = 4000


@dataclass(frozen=True)
class Text:
    """Text between cells. `body` is prose and `listing` is preformatted; both are untrusted, unlike `label`."""

    label: str = ""
    body: str = ""
    listing: str = ""
    heading: bool = False


@dataclass(frozen=True)
class Code:
    source: str
    cell: Cell | None = None


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


class Program:
    def __init__(
        self,
        entries: Sequence[TimelineEntry],
        view: View,
        store: Store,
        path: Path | None,
        *,
        script: bool,
        marks: Mapping[str, Sequence[Mark]] | None = None,
    ) -> None:
        """With no `path`, the program holds its own data and works in the folder where it is run."""
        self._view, self._store, self._script, self._marks = view, store, script, marks or {}
        self.data = ProgramData(store, path and path.with_name(f"{path.name}.data"))
        self._cells = [entry for entry in entries if isinstance(entry, RanCell) and runs(entry)]
        # Words, not names: `eval` and `query` reach variables through text.
        self._words = {word for ran in self._cells for word in re.findall(r"\w+", ran.cell.code)}
        self._translator = Translator(self._cells, view.namespace.given, self._free, script=script)
        self._names = {name for tree in self._translator.trees.values() for name in source_edits.names_in(tree)}
        self._recorded = self._free("recorded")
        self._stand_ins = self._find_stand_ins()
        self._readers = self._translator.reaching("history") if "history" in self._stand_ins else set()
        self._callers: dict[int, RanCell] = {}
        self.needs_folder = False
        self.parts = [*self._shared_files(), *(part for entry in entries for part in self._parts(entry))]
        self._add_recordings()
        self.setup = self._setup()

    @property
    def uses_sets(self) -> bool:
        """Whether a result may follow the order of a set of text."""
        return bool(self._names & {"set", "frozenset", "hash"}) or any(
            map(source_edits.has_set, self._translator.trees.values())
        )

    def _free(self, name: str) -> str:
        """Add underscores to the name of a helper until nothing in the session uses it."""
        while name in self._words or name in self._view.namespace.given:
            name += "_"
        return name

    def _find_stand_ins(self) -> list[str]:
        changes = (event for event in self._view.path if isinstance(event, SessionStarted | OptionsChanged))
        offered = {*_RECORDED, *(tool.name for event in changes for tool in event.options.tools)}
        called = {call.call.name for ran in self._cells for call in ran.record.calls}
        return sorted(filter(_is_name, called | (offered & self._names)))

    # The parts

    def _parts(self, entry: TimelineEntry) -> Iterator[Text | Code]:
        match entry:
            case TurnStarted():
                yield Text("Question", entry.prompt, heading=True)
            case Prose():
                yield Text(body=entry.text)
            case Result():
                yield from _answer(entry)
                yield from (
                    Text(mark.label.capitalize(), mark.sentence) for mark in self._marks.get(entry.checkpoint, ())
                )
            case Notice():
                yield Text("Notice", entry.text)
                if lost := list(filter(_is_name, entry.lost)):
                    yield Code("\n".join(f"globals().pop({quoted(name)}, None);" for name in lost))
            case CallFinished():
                arguments = json.dumps(entry.call.arguments, ensure_ascii=False)
                listing = f"{entry.call.name}({clip(arguments, _TEXT_CHARS)})\n{clip(entry.text, _TEXT_CHARS)}"
                yield Text(f"The model's call ({entry.outcome}), which does not run here", listing=listing)
            case InputAdded() if Path(entry.name).name == entry.name:
                yield Code(self._input(entry))
            case Assigned() if code := "\n".join(self._assignments(entry)):
                yield Code(code)
            case RanCell() if runs(entry):
                yield Code(self._with_magics("\n".join(self._cell(entry)), entry.cell.code), entry.cell)
            case RanCell():
                yield _not_run(entry.cell)

    def _shared_files(self) -> Iterator[Text | Code]:
        """Link the entries of `Sandbox.folders` that cells name, or all of them if a cell lists files."""
        code = "\n".join(ran.cell.code for ran in self._cells)
        lists = self._words & {"glob", "rglob", "listdir", "iterdir", "scandir", "walk"} or re.search(
            r"\*\.\w+[\"']", code
        )
        taken = {name.partition("/")[0] for name in (*self._view.namespace.files(), *self._view.namespace.inputs)}
        folders = reversed(self._view.options.sandbox.folders)
        found = {path.name: path for folder in folders for path in sorted(Path(folder).glob("[!.]*"))}
        wanted = (path for name, path in found.items() if name not in taken and (lists or name in code))
        if lines := [f"{self._recorded}.add_file({quoted(path.name)}, {quoted(str(path))})" for path in wanted]:
            yield Code("\n".join(lines))

    def _input(self, added: InputAdded) -> str:
        where, change = self.data.add_input(added)
        line = f"{self._recorded}.add_file({quoted(added.name)}, {quoted(where)})"
        if change:
            state = "has changed since the session read it" if change == "changed" else "is missing"
            return f"# This {state}, and the store has no copy.\n{line}"
        return line

    def _assignments(self, event: Assigned) -> Iterator[str]:
        gone = [name for name, now in event.commit.variables.items() if now is None and _is_name(name)]
        if gone:
            yield f"del {', '.join(gone)}"
        for name, blob in event.values.items():
            if _is_name(name):
                literal = self.data.literal(blob)
                yield f"{name} = {literal or f'{self._recorded}.value({quoted(self.data.add_value(name, blob))})'}"

    def _cell(self, ran: RanCell) -> Iterator[str]:
        if ran.record.calls or source_edits.names_in(self._translator.trees[ran.number]) & self._readers:
            self._callers[ran.number] = ran
            yield f"{self._recorded}.at_cell({ran.number})"
        yield self._translator.code(ran)
        if self._script and self._translator.draws(ran):
            yield f"{self._free('show_figures')}()"
        if self._translator.disturbs_workspace(ran):
            yield f"{self._recorded}.reset_workspace()"
        # In the session, removing a variable uncovers the function that it hid.
        yield from self._definitions({name for name, now in ran.cell.changes.items() if now is None})

    def _with_magics(self, source: str, written: str) -> str:
        """Jupyter runs magics itself, so a notebook keeps them as written if the cell needs no other edit."""
        native = not self._script and "__magics__." in source and not re.search(r"# [%!]|__magics__\.env", source)
        return written.strip("\n") if native and source == source_edits.as_python(written).strip("\n") else source

    def _add_recordings(self) -> None:
        if self._stand_ins or self._callers:
            self.data.add_calls({number: ran.record for number, ran in self._callers.items()})
        if self._readers:
            seen = max((ran.record.seen for ran in self._callers.values()), default=0)
            self.data.add_history(self._view.history.items[:seen])

    # The setup

    def _setup(self) -> str:
        code = [part.source for part in self.parts if isinstance(part, Code)]
        used = {name for part in code for name in source_edits.names_in(parse(source_edits.as_python(part)))}
        if not any("__magics__" in part for part in code):
            used.discard("__magics__")
        start = "\n".join(self._start(used))
        used |= source_edits.names_in(parse(start))
        sections = ["\n".join(self._imports(used)), start, "\n".join(self._stand_in_lines({*self._stand_ins}))]
        return "\n\n".join(filter(None, [*sections, *self._settings()]))

    def _definitions(self, names: set[str]) -> list[str]:
        return [*self._imports(names & self._names), *self._stand_in_lines(names)]

    def _imports(self, used: set[str]) -> Iterator[str]:
        provided = {*self._stand_ins} if self._script else {*self._stand_ins, "display"}
        names = [name for name in _FUNCTIONS if name in used - provided]
        for name in _HELPERS.split():
            if (free := self._free(name)) in used:
                names.append(name if free == name else f"{name} as {free}")
        if len(listed := ", ".join(sorted(names))) > 60:
            listed = "(\n" + "".join(f"    {name},\n" for name in sorted(names)) + ")"
        if names:
            yield f"from stepwell.export.runtime import {listed}"
        if not self._script:  # Jupyter's own would shut the kernel down.
            yield from (f"from sys import exit as {name}" for name in ("exit", "quit") if name in used)

    def _stand_in_lines(self, names: set[str]) -> list[str]:
        return [f"{name} = {self._recorded}.function({quoted(name)})" for name in self._stand_ins if name in names]

    def _start(self, used: set[str]) -> Iterator[str]:
        if self._script and self.uses_sets:
            yield f"{self._free('fix_hash_seed')}()"
        folder, show = self.data.folder, self._free("show_figures")
        inputs = self._view.namespace.inputs or self._view.options.sandbox.folders
        workspace = folder and (inputs or self._changed("file:.*") or "chdir" in self._words)
        figures = self._script and (show in used or "plt" in self._names)
        outputs = (output for ran in self._cells for output in ran.cell.outputs)
        charts = self._script and any(chart and chart.renderer == "plotly" for chart in map(chart_of, outputs))
        if workspace or (folder and (figures or charts)) or self._stand_ins or self._callers or self._recorded in used:
            self.needs_folder = True
            if folder:
                beside = ", beside=__file__" if self._script else ""
                yield f"{self._recorded} = {self._free('Recording')}({quoted(folder.name)}{beside})"
            else:
                yield f"{self._recorded} = {self._free('InlineRecording')}({self.data.inline_arguments()})"
        if workspace:
            modules = "modules=True" if self._changed(r"file:.*\.py") else ""
            yield f"{self._recorded}.new_workspace({modules})"
        place = f'{self._recorded}.folder / "figures"' if folder else '"figures"'
        if charts:
            yield f"{self._free('save_charts_in')}({place})"
        if figures:
            yield f"{show} = {self._free('save_figures_in')}({place})"

    def _settings(self) -> Iterator[str]:
        if folders := self._skill_folders():
            yield "\n".join(["import sys", "", *(f"sys.path.append({quoted(str(path))})" for path in folders)])
        types = {now.type for ran in self._cells for now in ran.cell.changes.values() if now}
        types |= {now.type for now in self._view.namespace.variables.values()}
        if self.data.folder and (self._words & {"pandas", "load_table"} or types & {"DataFrame", "Series"}):
            yield _PANDAS
        seed = self._view.seed
        if self._changed("state:random"):
            yield f"import random\n\nrandom.seed({seed})"
        if self._changed("state:numpy.random"):
            yield f"import numpy\n\nnumpy.random.seed({seed % 2**32})"

    def _changed(self, pattern: str) -> bool:
        commits = (ran.record.finished.commit for ran in self._cells)
        return any(re.fullmatch(pattern, key) for commit in commits if commit for key in commit.delta)

    def _skill_folders(self) -> list[Path]:
        """Find the folders of the skill modules that cells import. The log does not record them."""
        options = self._view.options
        imported = {name for tree in self._translator.trees.values() for name in source_edits.imports_of(tree)}
        absent = {name for name in imported - {"", "__main__"} if importlib.util.find_spec(name) is None}
        if not absent or (options.skills is None and options.profile is None):
            return []
        from stepwell.memory import Skills
        from stepwell.memory.skill import FolderSkill

        skills = Skills([path for path in options.skills or () if Path(path).is_dir()], self._store)
        modules = (pair for skill in skills.all() if isinstance(skill, FolderSkill) for pair in skill.modules().items())
        return sorted({folder for name, folder in modules if name in absent})


def _answer(result: Result) -> Iterator[Text]:
    if result.status != "finished":
        yield Text(f"No answer ({result.status})", "\n\n".join(filter(None, (result.reason, result.text))))
        return
    label = "Answer (not computed)" if result.reason and not result.computed else "Answer"
    yield (
        Text(label, result.value)
        if isinstance(result.value, str)
        else Text(label, listing=clip(result.text, _TEXT_CHARS))
    )
    yield from (Text(body=sentence) for sentence in caveats(result))


def _not_run(cell: Cell) -> Text:
    fate = "was undone" if cell.undone else "failed and changed nothing"
    failure = f"\n\n{cell.error.type}: {clip(cell.error.message, _TEXT_CHARS)}" if cell.error else ""
    return Text(f"This cell {fate}, so it does not run here", listing=plain(cell.code).strip("\n") + failure)
