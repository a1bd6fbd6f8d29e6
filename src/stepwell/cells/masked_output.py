"""Masking secrets in all that a step shows."""

import re
from collections.abc import Callable
from typing import Literal

from stepwell.events import OutputDelta
from stepwell.schema.state import CellError, Commit, Output, Table, Variable
from stepwell.util.masking import Masker


def masked_output(output: Output, masker: Masker) -> Output:
    mask, error = masker.mask, output.error
    stdout = mask(output.stdout)
    moved = stdout != output.stdout
    return Output(
        stdout=stdout,
        stderr=mask(output.stderr),
        value=output.value and mask(output.value),
        error=error
        and CellError(type=error.type, message=mask(error.message), traceback=_short(mask(error.traceback))),
        images=output.images,
        tables=tuple(_masked_table(table, mask) for table in output.tables if not (moved and table.span)),
    )


def _short(traceback: str) -> str:
    """The start of a cell's id tells cells apart, in a third of the tokens."""
    return re.sub(r'(File "<cell \w{8})\w+>', r"\1>", traceback)


def _masked_table(table: Table, mask: Callable[[str], str]) -> Table:
    joined = "\n".join(map(" ".join, (table.columns, *table.rows)))
    if mask(joined) == joined:
        return table
    rows = tuple(tuple(map(mask, row)) for row in table.rows)
    return table.model_copy(update={"columns": tuple(map(mask, table.columns)), "rows": rows})


def masked_commit(commit: Commit, masker: Masker) -> Commit:
    def masked(variable: Variable) -> Variable:
        shape, preview = masker.mask(variable.shape), masker.mask(variable.preview)
        return variable.model_copy(update={"shape": shape, "preview": preview})

    return Commit(delta=commit.delta, variables={name: now and masked(now) for name, now in commit.variables.items()})


class LiveOutput:
    """Passes a cell's output on as it comes, holding back what may be the start of a secret."""

    def __init__(self, cell: str, masker: Masker, publish: Callable[[OutputDelta], None]) -> None:
        self._streams = {"stdout": masker.stream(), "stderr": masker.stream()}
        self._mask = masker.mask
        self._cell = cell
        self._publish = publish

    def __call__(self, delta: OutputDelta) -> None:
        text = self._streams[delta.stream].feed(delta.text)
        if delta.table and text == delta.text:
            self._publish(
                delta.model_copy(update={"table": _masked_table(delta.table, self._mask), "cell": self._cell})
            )
        else:
            self._pass(delta.stream, text)

    def flush(self) -> None:
        self._pass("stdout", self._streams["stdout"].flush())
        self._pass("stderr", self._streams["stderr"].flush())

    def _pass(self, stream: Literal["stdout", "stderr"], text: str) -> None:
        if text:
            self._publish(OutputDelta(stream=stream, text=text, cell=self._cell))
