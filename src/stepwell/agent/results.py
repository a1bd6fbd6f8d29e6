"""What `run` and `ask` return."""

from dataclasses import dataclass, field
from typing import Any

from stepwell.agent.evidence import judge
from stepwell.cells.output_spec import OutputSpec
from stepwell.cells.transfer import load
from stepwell.errors import NoAnswer
from stepwell.events import Status
from stepwell.log import CellRecord, View
from stepwell.messages import Image, Usage
from stepwell.prompt.observation import observe
from stepwell.schema.state import CellError, Chunks, DataWarning, Display, Table, Variable


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One run of a cell."""

    code: str
    stdout: str
    stderr: str
    value: str | None
    """The text of the last expression."""
    error: CellError | None
    checkpoint: str
    author: str = field(repr=False)
    """`user`, `model`, or `host` for a cell that loads a table."""
    images: tuple[Image, ...] = field(repr=False)
    tables: tuple[Table, ...] = field(repr=False)
    changes: dict[str, Variable | None] = field(repr=False)
    """The variables that it added or changed; `None` for one that it removed."""
    undone: bool = field(repr=False)
    notices: tuple[str, ...] = field(repr=False)
    """Anything that could not be saved or put back."""
    children: tuple[str, ...] = field(repr=False)
    """The ids of the sessions that it spawned."""
    seconds: float = field(repr=False)
    observation: str = field(default="", repr=False)
    """The bounded text that a model would be shown for this cell."""
    warnings: tuple[DataWarning, ...] = field(default=(), repr=False)
    """What happened to the data that may be a slip, such as a filter that matched nothing."""
    submitted: Table | None = field(default=None, repr=False)
    """The frame that it submitted, as text, if a cell has set how pandas writes numbers."""
    parts: tuple[str | Display, ...] = field(default=(), repr=False)
    """What it printed and displayed, in order."""

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def outputs(self) -> tuple[dict[str, Any], ...]:
        """What it displayed, in order, with the last expression last: each a dict of MIME type to content."""
        return tuple(part.data for part in self.parts if isinstance(part, Display))

    def _repr_html_(self) -> str:
        from stepwell.display.html import cell_html

        return cell_html(self)


def cell_of(record: CellRecord, view: View) -> Cell:
    finished, output = record.finished, record.finished.output
    return Cell(
        code=record.started.code,
        stdout=output.stdout,
        stderr=output.stderr,
        value=output.value,
        error=output.error,
        checkpoint=record.checkpoint,
        author=record.started.author,
        images=output.images,
        tables=output.tables,
        changes=dict(finished.commit.variables) if finished.commit else {},
        undone=finished.commit is None,
        notices=finished.notices,
        children=tuple(child for call in record.calls for child in call.children),
        seconds=finished.seconds,
        warnings=output.warnings,
        submitted=output.submitted,
        parts=tuple(output.parts()),
        observation=record.observation or observe(record, view, view.options.limits.result_chars),
    )


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a turn ended, with the evidence."""

    status: Status
    reason: str = ""
    text: str = ""
    """The model's last words, or the text of the value that it submitted."""
    checkpoint: str
    usage: Usage = field(default_factory=Usage, repr=False)
    cells: tuple[Cell, ...] = field(default=(), repr=False)
    computed: bool = field(default=False, repr=False)
    """Whether the answer can be traced to the inputs. If not, it is only the model's word, and `reason` says why."""
    stale: tuple[str, ...] = field(default=(), repr=False)
    """The stale variables that the answer rests on."""
    unsupported: tuple[str, ...] = field(default=(), repr=False)
    """The figures in the answer, as written, that nothing computed or showed."""
    warnings: tuple[DataWarning, ...] = field(default=(), repr=False)
    """The data warnings of those of the turn's cells that the answer rests on."""
    agreement: float = field(default=0, repr=False)
    """The share of the attempts that gave this answer."""
    _attempts: tuple["Result", ...] = field(default=(), repr=False, compare=False)
    _value: Any = field(default=None, repr=False, compare=False)

    @property
    def attempts(self) -> tuple["Result", ...]:
        """The result of each attempt, in the order in which they began."""
        return self._attempts or (self,)

    @property
    def value(self) -> Any:
        """What was submitted, or else the text. Raises `NoAnswer` unless the turn finished."""
        if self.status != "finished":
            raise NoAnswer(f"the turn has no answer; its status is {self.status}: {self.reason}")
        return self._value

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for cell in self.cells if not cell.undone for image in cell.images)

    def _repr_html_(self) -> str:
        from stepwell.display.html import result_html

        return result_html(self)


def result_of(view: View, chunks: Chunks, output_spec: OutputSpec) -> Result | None:
    """The result of the latest turn, if it has come to an end or a pause."""
    turn = view.turn
    if turn is None or turn.ended is None or turn.ended.status == "failed":
        return None
    ended, cells = turn.ended, [cell for cell in turn.cells if not cell.finished.suspended]
    is_answer = ended.status == "finished"
    verdict = judge(view, cells, ended)
    flag = (is_answer and ended.reason) or verdict.doubt
    unproven = flag and is_answer and (view.options.has_cells or ended.stale)
    behind = {one.node.id for version in verdict.versions for one in version.ancestry()}
    return Result(
        status=turn.ended.status,
        reason=f"{flag}, so this answer was not computed" if unproven else ended.reason,
        text=ended.text,
        checkpoint=ended.id,
        usage=turn.usage,
        cells=tuple(cell_of(cell, view) for cell in cells),
        computed=not flag,
        stale=tuple(view.graph.stale_behind(verdict.versions)),
        unsupported=tuple(verdict.unsupported),
        warnings=tuple(one for cell in cells if cell.started.id in behind for one in cell.finished.output.warnings),
        agreement=float(ended.status == "finished"),
        _value=output_spec.check(load(ended.answer, chunks)) if ended.answer else ended.text,
    )
