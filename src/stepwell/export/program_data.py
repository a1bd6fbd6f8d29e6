"""The data that an export reads: copies of inputs, the host's values and recorded calls."""

import ast
import base64
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepwell.cells.history_items import as_dict
from stepwell.cells.inputs import change_of
from stepwell.cells.transfer import decode, encode
from stepwell.errors import ChunkError, TransferError
from stepwell.events import InputAdded
from stepwell.log import CellRecord
from stepwell.log.history import Item
from stepwell.schema.state import Blob
from stepwell.store import Store

_LITERAL_CHARS = 400
_INLINE_BYTES = 100_000


class ProgramData:
    """Gathers the data, to write it into `folder`, or with no folder into the program itself."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self.folder = folder
        self._store, self._chunks = store, store.chunks
        self._files: dict[str, Blob] = {}

    def add_input(self, added: InputAdded) -> tuple[str, str | None]:
        """Return the path at which the export finds an input, and whether that file has changed or gone."""
        change = change_of(added) if added.origin in ("path", "folder") else "missing"
        if (content := added.content) and (self.folder or change) and self._is_whole(content):
            name = self._unused("inputs{}/", added.name)
            self._files[name] = content
            return f"recorded/{name}", None
        return added.path, change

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
        self._files[name] = blob
        return name.removesuffix(".bin")

    def add_calls(self, cells: dict[int, CellRecord]) -> None:
        recorded = {number: {"seen": cell.seen, "calls": self._calls(cell)} for number, cell in cells.items()}
        self._files["calls.bin"] = _blob(encode(recorded, "the recorded calls"))

    def add_history(self, items: Iterable[Item]) -> None:
        packed = [encode(as_dict(item, self._chunks), "history") for item in items]
        self._files["history.bin"] = _blob(encode(packed, "history"))

    def inline_arguments(self) -> str:
        """The arguments of `InlineRecording`, as source. A large value stays in the store, which they name."""
        large = {name for name, blob in self._files.items() if blob.chunks and blob.size > _INLINE_BYTES}
        files = {
            name: blob.chunks if name in large else base64.b64encode(blob.read(self._chunks)).decode()
            for name, blob in self._files.items()
        }
        return (repr(files) if files else "") + (f", store={str(self._store.path)!r}" if large else "")

    def write(self, folder: Path) -> list[Path]:
        """Replaces `recorded` whole, so nothing of an earlier export stays in it. What runs wrote is left alone."""
        folder.mkdir(parents=True, exist_ok=True)
        target = folder / "recorded"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (fresh := Path(scratch, "recorded")).mkdir()
            for name, blob in self._files.items():
                (fresh / name).parent.mkdir(exist_ok=True)
                with (fresh / name).open("wb") as file:
                    file.writelines(blob.pieces(self._chunks))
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


def _blob(data: bytes) -> Blob:
    return Blob(size=len(data), inline=data)
