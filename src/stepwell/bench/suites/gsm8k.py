"""GSM8K: arithmetic word problems."""

from pathlib import Path
from typing import Any

from stepwell import InputError
from stepwell.bench.suites.download import locate
from stepwell.bench.suites.scorers import Number, as_number, number
from stepwell.bench.suites.suite import Suite, Task, by_id, read_lines

_ORIGIN = "openai/grade-school-math/master/grade_school_math/data"


class GSM8K(Suite):
    def __init__(self, path: Path | None) -> None:
        self.answers = locate(path, _ORIGIN, "test.jsonl")
        self._rows = by_id(self.answers, read_lines(self.answers, "question", "answer"), "id")
        self.ids = list(self._rows)
        for id, row in self._rows.items():
            try:
                as_number(row["answer"])
            except ValueError:
                raise InputError(f"The answer of task {id} in {self.answers} must end in '#### NUMBER'.") from None

    def task(self, id: str) -> Task:
        return Task(id=id, prompt=self._rows[id]["question"], output=Number)

    async def score(self, id: str, answer: Any) -> bool:
        return number(answer, self._rows[id]["answer"])
