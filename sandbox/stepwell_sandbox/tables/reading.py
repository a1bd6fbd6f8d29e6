"""What every reader shares: the user's options, and the lines that tell what was inferred."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from stepwell_sandbox.summary.value_types import clip, listed

T = TypeVar("T")


class TableError(ValueError):
    """A file cannot be read as a table."""


@dataclass(frozen=True)
class Options:
    sheet: str | int | None = None
    header: int | str | None = "auto"
    footer: int | None = None
    sep: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    text: bool | tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None
    lazy: bool | None = None
    union: bool = False

    def __post_init__(self) -> None:
        for name, fine, wanted in (
            ("header", self.header in ("auto", None) or _is_count(self.header), "a row from 0, or None"),
            ("footer", self.footer is None or _is_count(self.footer), "a number of rows"),
            ("sep", self.sep is None or _is_separator(self.sep), "one character"),
            ("decimal", self.decimal in (None, ".", ","), '"." or ","'),
            ("dayfirst", self.dayfirst in (None, True, False), "True or False"),
        ):
            if not fine:
                raise TableError(f"{name}={getattr(self, name)!r} is not understood; give {wanted}.")

    def keeps_text(self, column: str) -> bool:
        return self.text if isinstance(self.text, bool) else column in self.text


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n'


@dataclass
class Reading:
    """The reading of one table."""

    label: str
    options: Options
    notes: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    parts: list["Reading"] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)

    def tell(self, note: str) -> None:
        self.notes.setdefault(note, [])

    def about(self, column: str, note: str, example: str = "") -> None:
        """`@` in the note stands for the columns. Those that get the same note share a line."""
        self.notes.setdefault(note, []).append((column, example))

    def part(self, name: str) -> "Reading":
        self.parts.append(Reading(f"{self.label}[{shown(name)}]", self.options, columns=self.columns))
        return self.parts[-1]

    def lines(self) -> list[str]:
        lines = []
        for note, subjects in self.notes.items():
            if subjects:
                names = several([name for name, _ in subjects])
                example = f" (such as {shown(subjects[0][1])})" if subjects[0][1] else ""
                note = note.replace("@", names + example, 1)
            lines.append(f"{self.label}: {note}.")
        if len(lines) > 25:
            lines[24:] = [f"{self.label}: {len(lines) - 24} more notes like these; check the dtypes."]
        return lines + [line for part in self.parts for line in part.lines()]

    def choose(self, tables: dict[str, T]) -> dict[str, T]:
        """All tables, or the one that `sheet=` names."""
        sheet, names = self.options.sheet, list(tables)
        if sheet is None:
            return tables
        name = names[sheet] if isinstance(sheet, int) and -len(names) <= sheet < len(names) else str(sheet)
        if name not in tables:
            raise TableError(f"there is no sheet or table {sheet!r}; it has {several(names)}")
        return {name: tables[name]}


def shown(value: str, room: int = 60) -> str:
    """Quoted, so that nothing in a file can pass for a line of ours or reach a terminal as a control code."""
    return repr(clip(value, room))


def several(values: Sequence[str]) -> str:
    return listed(map(shown, values), len(values), 200)


def row_text(cells: Iterable[object]) -> str:
    return shown(" | ".join(text for cell in cells if cell is not None and (text := str(cell).strip())), 120)
