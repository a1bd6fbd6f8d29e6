"""The user's own tasks, from JSON Lines."""

import inspect
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from stepwell import InputError
from stepwell.bench.suites import scorers
from stepwell.bench.suites.scorers import Scorer
from stepwell.bench.suites.suite import Suite, Task, by_id, read_lines


class _TaskLine(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str = Field(pattern=r"\S", validation_alias=AliasChoices("question", "prompt"))
    answer: Any = Field(validation_alias=AliasChoices("answer", "expected"))
    level: str = ""
    data: str | dict[str, str] = {}
    files: str | list[str] = []
    variables: dict[str, Any] = {}
    output: dict[str, Any] | None = None
    scorer: str | None = None


class Custom(Suite):
    def __init__(self, path: Path, scorer: str | Scorer | None) -> None:
        self.answers = path = _only_file(path) if path.is_dir() else path
        self._folder = path.parent
        self._scorer = scorers.resolve(scorer or "match")
        self._rows = {id: _row(path, id, row) for id, row in by_id(path, read_lines(path), "id").items()}
        self.ids = list(self._rows)

    def task(self, id: str) -> Task:
        row = self._rows[id]
        data = {"df": row.data} if isinstance(row.data, str) else row.data
        files = [row.files] if isinstance(row.files, str) else row.files
        return Task(
            id=id,
            prompt=row.question,
            level=row.level,
            output=row.output,
            data={name: (self._folder / path).resolve() for name, path in data.items()},
            files=tuple((self._folder / path).resolve() for path in files),
            variables=row.variables,
        )

    async def score(self, id: str, answer: Any) -> bool:
        row = self._rows[id]
        verdict = (scorers.BUILT_IN[row.scorer] if row.scorer else self._scorer)(answer, row.answer)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if verdict not in (True, False):
            raise TypeError(f"a scorer must return True or False, not {verdict!r}")
        return bool(verdict)


def _only_file(folder: Path) -> Path:
    found = sorted(folder.glob("*.jsonl"))
    if len(found) != 1:
        raise InputError(f"{folder} holds {len(found)} .jsonl files; give the path of the one with your tasks.")
    return found[0]


def _row(path: Path, id: str, fields: dict[str, Any]) -> _TaskLine:
    try:
        row = _TaskLine.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"Task {id} in {path} cannot be used. {fault['loc'][0]}: {fault['msg']}.") from None
    # A file of tasks may come from anyone, so it cannot name code to run on the host.
    if row.scorer and row.scorer not in scorers.BUILT_IN:
        raise InputError(f"Task {id} in {path} names the scorer {row.scorer!r}; use {', '.join(scorers.BUILT_IN)}.")
    return row
