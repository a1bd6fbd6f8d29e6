"""Masking secrets in all that a step shows."""

import json
import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from stepwell.events import OutputDelta
from stepwell.schema.record import Record
from stepwell.schema.state import Commit, Output
from stepwell.util.masking import Masker

R = TypeVar("R", bound=Record)
Mask = Callable[[str], str]


def masked_output(output: Output, masker: Masker) -> Output:
    mask, error = masker.mask, output.error
    stdout, moved = _masked_stdout(output, mask)
    displays = [_masked(it, mask).model_copy(update={"span": moved.get(it.span)}) for it in output.displays]
    tables = [
        _masked(it, mask).model_copy(update={"span": moved.get(it.span)}) for it in output.tables if it.span in moved
    ]
    masked = {
        "stdout": stdout,
        "stderr": mask(output.stderr),
        "value": output.value and mask(output.value),
        "error": error and _masked(error.model_copy(update={"traceback": _short(error.traceback)}), mask),
        "displays": tuple(displays),
        "tables": tuple(tables),
        "submitted": output.submitted and _masked(output.submitted, mask),
        "warnings": tuple(_masked(warning, mask) for warning in output.warnings),
    }
    return output.model_copy(update=masked)


def _masked_stdout(output: Output, mask: Mask) -> tuple[str, dict[Any, tuple[int, int] | None]]:
    """Also gives the new place of each span. If a secret lies across the edge of one, none has a place."""
    whole, spans = mask(output.stdout), [it.span for it in output.displays if it.span]
    if whole == output.stdout:
        return whole, {None: None} | {span: span for span in spans}
    text, at, places = "", 0, {}
    for edge in sorted({edge for span in spans for edge in span}):
        text, at = text + mask(output.stdout[at:edge]), edge
        places[edge] = len(text)
    kept = spans if whole.startswith(text) else []
    return whole, {None: None} | {(start, end): (places[start], places[end]) for start, end in kept}


def _short(traceback: str) -> str:
    """The start of a cell's id tells cells apart, in a third of the tokens."""
    return re.sub(r'(File "<cell \w{8})\w+>', r"\1>", traceback)


def _masked(record: R, mask: Mask) -> R:
    """Mask every text in a record."""

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {mask(key): masked(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(masked, value))
        return mask(value) if isinstance(value, str) else value

    text = record.model_dump_json()
    return record if mask(text) == text else record.model_validate(masked(json.loads(text)))


def masked_commit(commit: Commit, masker: Masker) -> Commit:
    variables = {name: now and _masked(now, masker.mask) for name, now in commit.variables.items()}
    return commit.model_copy(update={"variables": variables})


class LiveOutput:
    """Passes a cell's output on as it comes, holding back what may be the start of a secret."""

    def __init__(self, cell: str, masker: Masker, publish: Callable[[OutputDelta], None]) -> None:
        self._streams = {"stdout": masker.stream(), "stderr": masker.stream()}
        self._mask = masker.mask
        self._cell = cell
        self._publish = publish

    def __call__(self, delta: OutputDelta) -> None:
        text = self._streams[delta.stream].feed(delta.text)
        if delta.display is None:
            self._pass(delta.stream, text)
            return
        text += self._streams["stdout"].flush()
        own = self._mask(delta.text)
        self._pass("stdout", text.removesuffix(own))
        display = _masked(delta.display, self._mask)
        update = {"text": own if text.endswith(own) else "", "display": display, "table": delta.table and display.table}
        self._publish(delta.model_copy(update=update | {"cell": self._cell}))

    def flush(self) -> None:
        self._pass("stdout", self._streams["stdout"].flush())
        self._pass("stderr", self._streams["stderr"].flush())

    def _pass(self, stream: Literal["stdout", "stderr"], text: str) -> None:
        if text:
            self._publish(OutputDelta(stream=stream, text=text, cell=self._cell))
