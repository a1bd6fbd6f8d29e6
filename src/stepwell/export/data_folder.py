"""The data that an export reads: copies of inputs, the host's values and recorded calls."""

import ast
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from stepwell.cells.history_items import as_dict
from stepwell.cells.inputs import change_of
from stepwell.cells.transfer import decode, encode
from stepwell.errors import ChunkError, TransferError
from stepwell.events import InputAdded
from stepwell.log import CellRecord
from stepwell.log.history import Item
from stepwell.schema.state import Blob, Chunks

_LITERAL_CHARS = 400


class ExportFolder:
    """Gathers what to write. The store is read piece by piece, so that no large file is held in memory."""

    def __init__(self, path: Path, chunks: Chunks) -> None:
        self.path = path
        self._chunks = chunks
        self._files: dict[str, Callable[[], Iterable[bytes]]] = {}

    def add_input(self, added: InputAdded) -> tuple[str, str | None]:
        """Return the path at which the export finds an input, and whether that file has changed or gone."""
        if (content := added.content) and self._is_whole(content):
            name = self._unused("inputs{}/", added.name)
            self._files[name] = lambda: content.pieces(self._chunks)
            return f"recorded/{name}", None
        return added.path, change_of(added)

    def literal(self, blob: Blob) -> str | None:
        """The value as Python source, if that is short and gives exactly the same value."""
        if blob.size > 2 * _LITERAL_CHARS:
            return None
        try:
            text = repr(decode(data := blob.read(self._chunks)))
            return text if len(text) <= _LITERAL_CHARS and encode(ast.literal_eval(text), "") == data else None
        except (ValueError, SyntaxError, TypeError, TransferError):
            return None

    def add_value(self, variable: str, blob: Blob) -> str:
        name = self._unused("values{}/", f"{variable}.bin")
        self._files[name] = lambda: blob.pieces(self._chunks)
        return name.removesuffix(".bin")

    def add_calls(self, cells: dict[int, CellRecord]) -> None:
        recorded = {number: {"seen": cell.seen, "calls": self._calls(cell)} for number, cell in cells.items()}
        self._files["calls.bin"] = lambda: [encode(recorded, "the recorded calls")]

    def add_history(self, items: Iterable[Item]) -> None:
        packed = [encode(as_dict(item, self._chunks), "history") for item in items]
        self._files["history.bin"] = lambda: [encode(packed, "history")]

    def write(self) -> list[Path]:
        """Replaces `recorded` whole, so nothing of an earlier export stays in it. What runs wrote is left alone."""
        self.path.mkdir(parents=True, exist_ok=True)
        target = self.path / "recorded"
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            (fresh := Path(scratch, "recorded")).mkdir()
            for name, pieces in self._files.items():
                (fresh / name).parent.mkdir(exist_ok=True)
                with (fresh / name).open("wb") as file:
                    file.writelines(pieces())
            if not self._files:
                (fresh / "empty").touch()  # Archives and git drop a folder that holds nothing.
            if target.exists():
                shutil.move(target, Path(scratch, "earlier"))
            fresh.rename(target)
        return [target / name for name in self._files or ["empty"]]

    def _calls(self, cell: CellRecord) -> dict[str, list[dict[str, Any]]]:
        calls: dict[str, list[dict[str, Any]]] = {}
        for call in cell.calls:
            failure = {"error": call.error_type or "ToolError", "message": call.text}
            # The variables of continue_as never reach the host, so its key says nothing of them.
            key = "continue_as" if call.call.name == "continue_as" else call.key
            calls.setdefault(key, []).append({"value": call.value.read(self._chunks)} if call.value else failure)
        return calls

    def _is_whole(self, content: Blob) -> bool:
        try:
            return sum(map(len, content.pieces(self._chunks))) == content.size
        except ChunkError:
            return False

    def _unused(self, folder: str, name: str) -> str:
        """Find a free name, ignoring case, as some file systems do."""
        taken = {known.casefold() for known in self._files}
        candidates = (folder.format(f"-{number}" if number > 1 else "") + name for number in range(1, len(taken) + 2))
        return next(candidate for candidate in candidates if candidate.casefold() not in taken)
