"""The user's inputs: recording them, and finding them again as they were."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.cells.transfer import encode
from stepwell.errors import ChunkError, InputError, TransferError
from stepwell.events import InputAdded
from stepwell.schema.settings import Limits
from stepwell.schema.state import CHUNK_BYTES, Blob, Chunks
from stepwell.sources import urls
from stepwell.sources.databases import DATABASE_SIGNATURE, DatabaseError, with_connection
from stepwell.sources.folder_listing import files_in, listing_digest
from stepwell.sources.input_sources import InputSource
from stepwell.sources.urls import without_password
from stepwell.util.aio import call_user
from stepwell.util.text import printable
from stepwell.worker.operations import LinkFolder

if TYPE_CHECKING:
    from sqlalchemy import URL


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(CHUNK_BYTES):
            yield piece


def fingerprint(path: Path, keep: list[str] | None = None, chunks: Chunks | None = None) -> str:
    from blake3 import blake3

    hasher = blake3()
    for piece in _pieces(path):
        hasher.update(piece)
        if keep is not None and chunks:
            keep.append(chunks.put(piece))
    return hasher.hexdigest()


def frame_digest(source: InputSource) -> str:
    return _digest_of(encode(source.frame, source.variable or "data"))


def _digest_of(content: bytes) -> str:
    from blake3 import blake3

    return blake3(content).hexdigest()


def change_of(added: InputAdded) -> str | None:
    """`changed` or `missing`, if what is at the recorded path is no longer what the session read."""
    path = Path(added.path)
    try:
        if added.origin in ("frame", "database"):
            return None
        if added.digest is None:
            return None if path.is_dir() else "missing"
        if added.origin == "folder":
            same = listing_digest(path, files_in(path, added.pattern))[0] == added.digest
        else:
            same = path.is_file() and path.stat().st_size == added.size and fingerprint(path) == added.digest
        return None if same else "changed" if path.exists() else "missing"
    except (OSError, InputError):
        return "missing"


def how_to_update(added: InputAdded) -> str:
    """The sentence that tells how to compute everything again from the input as it is now."""
    if added.origin == "frame":
        return f"To bring the session up to date, use s.replay(data={{{added.variable!r}: frame}})."
    place, key = str(Path(added.path, added.pattern)), added.variable or added.name
    command = "stepwell replay " + added.session[:8] + " --data " + json.dumps(f"{key}={place}", ensure_ascii=False)
    return f"To bring the session up to date, use s.replay(data={ {key: place}!r}) or {command}."


class Inputs:
    """Chooses what a worker is given for each input: the original, or a copy from the store."""

    def __init__(self, store_id: str, chunks: Chunks, urls: "Mapping[str, URL] | None" = None) -> None:
        self.urls = dict(urls or {})
        """The database URLs that the user gave, with their passwords, by their logged form."""
        self.untold: dict[str, str] = {}
        """By the id of an input that was found ahead of time, the notice that is still to be given."""
        self._store_id = store_id
        self._chunks = chunks
        self._found: dict[str, Path | None] = {}
        self._copies: Path | None = None

    async def record(self, source: InputSource, variable: str | None, limits: Limits) -> InputAdded:
        """The event for a new input. Fails with `InputError` if it cannot be read or reached."""
        fields = {"name": source.name, "path": printable(source.path), "variable": variable, "store": self._store_id}
        fields |= {"origin": source.origin, "pattern": source.pattern}
        if source.url:
            schema = await self.connect(source, variable, limits, lambda connection: connection.schema())
            facts = self._stored(DATABASE_SIGNATURE + json.dumps(schema).encode()) | {
                "had_password": bool(urls.secrets_in(self.urls[source.path]))
            }
        else:
            facts = await call_user(self._facts, source, limits)
        added = InputAdded.model_validate(fields | facts)
        self._found[added.id] = await call_user(self._readable, added, Path(source.path))
        return added

    async def connect(self, source: InputSource, variable: str | None, limits: Limits, work: Any) -> Any:
        """Do `work` on the source's database and, if that succeeds, keep its URL for queries."""
        assert source.url
        known = None if urls.secrets_in(source.url) else self.urls.get(source.path)
        url = known or urls.completed(source.url, variable)
        try:
            result = await with_connection(url, limits, work)
        except (DatabaseError, TimeoutError) as error:
            text = str(error)
            raise InputError(text if source.path in text else f"cannot read {source.path}: {text}") from None
        self.urls[source.path] = url
        return result

    def url_of(self, added: InputAdded) -> "URL | None":
        """A log from another store must not name its way to a database, nor to a password in the environment."""
        if added.path in self.urls or added.store != self._store_id:
            return self.urls.get(added.path)
        return urls.completed(urls.parse(added.path), added.variable)

    def unknown(self, inputs: Mapping[str, InputAdded]) -> list[InputAdded]:
        return [added for added in inputs.values() if added.id not in self._found or added.id in self.untold]

    def paths(self, inputs: Mapping[str, InputAdded]) -> dict[str, Path]:
        return {name: path for name, added in inputs.items() if (path := self._found.get(added.id))}

    def find(self, added: InputAdded, *, verify: bool = False) -> str | None:
        """Settle where this input is read from, and return what the user should know of that."""
        if added.id in self.untold:
            return self.untold.pop(added.id)
        # A log from another store must not name its way to this machine's files. Knowing one's content will do.
        trusted = added.store == self._store_id
        if added.origin in ("frame", "database"):
            self._found[added.id] = self._copy(added)
            return self.why_locked(added) if added.origin == "database" else None
        change = None if trusted and not verify and _untouched(added) else change_of(added)
        if change is None and (trusted or (added.digest and added.origin == "path")):
            self._found[added.id] = self._readable(added, Path(added.path))
            return None
        self._found[added.id] = self._copy(added)
        changed = f"{added.name} has changed on disk"
        if self._found[added.id]:
            return f"{changed}; cells still read it as it was. {how_to_update(added)}" if change == "changed" else None
        if trusted and change == "changed":
            self._found[added.id] = self._readable(added, Path(added.path))
            mixed = "cells now read the new one, while variables hold what was read before"
            return f"{changed} and the store has no copy; {mixed}. {how_to_update(added)}"
        argument = "data=" if added.variable else "files="
        return f"{added.name} is not available, and the store has no copy; add it again with {argument}."

    def why_locked(self, added: InputAdded) -> str | None:
        """What the user must do before this database can be queried."""
        again = f"pass its URL, {added.path}, again as data= or --data"
        if added.path in self.urls:
            return None
        if added.store != self._store_id:
            return f"The database {added.variable} was given in another store; to query it, {again}."
        if added.had_password and not urls.password_is_at_hand(added):
            variable = urls.password_variable(added.variable)
            return f"The password of {added.variable} is not stored; {again} with the password, or set {variable}."
        return None

    def close(self) -> None:
        if self._copies:
            shutil.rmtree(self._copies, ignore_errors=True)

    def _facts(self, source: InputSource, limits: Limits) -> dict[str, Any]:
        path = Path(source.path)
        if source.origin == "frame":
            content = encode(source.frame, source.variable or "data")
            if len(content) > limits.value_mb << 20:
                raise TransferError(
                    f"a frame takes {len(content) >> 20:,} MB, and Limits.value_mb is {limits.value_mb:,}"
                )
            return self._stored(content)
        if source.origin == "folder":
            if not (names := files_in(path, source.pattern)):
                raise InputError(
                    without_password(f"no file matches {path / source.pattern}")
                    if source.pattern
                    else f"{path} has no files"
                )
            return dict(zip(("digest", "size"), listing_digest(path, names), strict=True))
        if path.is_dir():
            return {}
        try:
            status = path.stat()
            keys: list[str] | None = [] if status.st_size <= limits.stored_input_mb << 20 else None
            digest = fingerprint(path, keys, self._chunks)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        stored = None if keys is None else Blob(size=status.st_size, chunks=tuple(keys))
        return {"size": status.st_size, "mtime_ns": status.st_mtime_ns, "digest": digest, "content": stored}

    def _stored(self, content: bytes) -> dict[str, Any]:
        return {"size": len(content), "digest": _digest_of(content), "content": Blob.of(content, self._chunks)}

    def _readable(self, added: InputAdded, path: Path) -> Path | None:
        """For a glob, links to its matches, since the rest of their folder was not given."""
        if added.origin in ("frame", "database"):
            return self._copy(added)
        if not added.pattern:
            return path
        links, names = self._new_folder(), files_in(path, added.pattern)
        for parent in {(links / name).parent for name in names if "/" in name}:
            parent.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(names):
            (links / name).symlink_to(path / name)
        return LinkFolder(links)

    def _new_folder(self) -> Path:
        self._copies = self._copies or Path(tempfile.mkdtemp(prefix="stepwell-inputs-"))
        return Path(tempfile.mkdtemp(dir=self._copies))

    def _copy(self, added: InputAdded) -> Path | None:
        if added.content is None or Path(added.name).name != added.name or added.name in ("", ".."):
            return None
        copy = self._new_folder() / added.name
        try:
            with copy.open("wb") as file:
                file.writelines(added.content.pieces(self._chunks))
        except ChunkError:
            return None
        return copy


def _untouched(added: InputAdded) -> bool:
    try:
        status = Path(added.path).stat()
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == (added.size, added.mtime_ns)
