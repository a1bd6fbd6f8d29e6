"""InfiAgent-DABench: questions about CSV files, answered as `@name[value]`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from stepwell import InputError
from stepwell.bench.suites.download import locate
from stepwell.bench.suites.suite import Suite, Task, by_id, read_lines

QUESTIONS, LABELS, TABLES = "da-dev-questions.jsonl", "da-dev-labels.jsonl", "da-dev-tables"
_ORIGIN = "InfiAgent/InfiAgent/main/examples/DA-Agent/data"
_PAIR = re.compile(r"@(\w+)\[(.*?)\]")
_COUNTS = ("zero", "one", "two", "three", "four", "five", "six")
_PLACES = re.compile(rf"\b(\d|{'|'.join(_COUNTS)})[ -]decimal", re.IGNORECASE)
_PROMPT = """\
The table is in the DataFrame `df`.

{question}

Constraints: {constraints}

Format: {format}"""


class DABench(Suite):
    def __init__(self, path: Path | None) -> None:
        self._folder = path.parent if path and path.is_file() else path
        questions, self.answers = (locate(self._folder, _ORIGIN, name) for name in (QUESTIONS, LABELS))
        rows = read_lines(questions, "id", "question", "constraints", "format", "file_name")
        labels = read_lines(self.answers, "id", "common_answers")
        self._questions = by_id(questions, rows, "id")
        self._labels = {str(row["id"]): dict(row["common_answers"]) for row in labels}
        self.ids = list(self._questions)
        if unlabelled := [id for id in self.ids if not self._labels.get(id)]:
            raise InputError(f"{self.answers} has no label for question {unlabelled[0]}; use the matching file.")

    def task(self, id: str) -> Task:
        row = self._questions[id]
        table = f"{TABLES}/{Path(row['file_name']).name}"
        return Task(
            id=id,
            prompt=_PROMPT.format_map(row),
            level=str(row.get("level", "")),
            output=AnswerFormat.of(row["format"]).output(),
            data={"df": locate(self._folder, _ORIGIN, table)},
        )

    async def score(self, id: str, answer: Any) -> bool:
        given = dict(_PAIR.findall(render(answer)))
        return all(name in given and _equal(given[name], str(label)) for name, label in self._labels[id].items())


def _equal(given: str, label: str) -> bool:
    try:
        return given == label or abs(float(given) - float(label)) < 1e-6
    except ValueError:
        return False


def render(answer: Any) -> str:
    """An answer in the authors' notation."""
    if not isinstance(answer, dict):
        return str(answer)
    return "\n".join(f"@{name}[{_spelled(name, value)}]" for name, value in answer.items())


def _spelled(name: str, value: Any) -> str:
    """Strip the notation from a value: a model that follows both the format and the dict writes it there."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    pair = _PAIR.fullmatch(text)
    return pair[2] if pair and pair[1] == name else text


@dataclass(frozen=True)
class AnswerFormat:
    """What a question's format text asks for. It is made without the labels, so its complaints reveal nothing."""

    names: tuple[str, ...]
    places: int | None
    """The most decimal places that the text mentions."""

    @classmethod
    def of(cls, text: str) -> "AnswerFormat":
        places = [int(word) if word.isdigit() else _COUNTS.index(word.lower()) for word in _PLACES.findall(text)]
        return cls(tuple(dict.fromkeys(re.findall(r"@(\w+)\[", text))), max(places, default=None))

    def output(self) -> Any:
        return Annotated[Any, AfterValidator(self.check), WithJsonSchema({"description": self.wanted})]

    @property
    def wanted(self) -> str:
        if not self.names:
            return "a dict of the names that the format asks for, and their values"
        return "a dict {" + ", ".join(f"{json.dumps(name)}: ..." for name in self.names) + "}"

    def check(self, answer: Any) -> Any:
        # The authors' own notation always passes: a format's names may be alternatives, or mere placeholders.
        if isinstance(answer, str) and _PAIR.search(answer):
            return answer
        if len(self.names) == 1 and isinstance(answer, int | float | list):
            answer = {self.names[0]: answer}
        if not isinstance(answer, dict) or not answer:
            raise ValueError("this is not such a dict")
        values = {str(name).removeprefix("@"): _plain(value) for name, value in answer.items()}
        if missing := [name for name in self.names if name not in values]:
            raise ValueError(f"no value for {', '.join(missing)}")
        if absent := [name for name in self.names if values[name] != values[name]]:
            raise ValueError(f"{', '.join(absent)} came out as NaN; look for missing values (a str is taken as it is)")
        if unrounded := [name for name in self.names if self._unrounded(values[name])]:
            raise ValueError(f"round {', '.join(unrounded)} as the format says (a str is taken as it is)")
        return values

    def _unrounded(self, value: Any) -> bool:
        return self.places is not None and isinstance(value, float) and abs(value - round(value, self.places)) > 1e-9


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value)
    if value is None or isinstance(value, int | str):
        return value
    raise ValueError(f"a value must be a number, a str or a list, not {type(value).__name__}")
