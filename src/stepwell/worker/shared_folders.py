"""`Sandbox(folders=...)`: folders whose entries appear in the workspace, without the hidden ones.

A grant covers a whole tree and cannot exclude a file. So a subfolder that holds something hidden is granted
piece by piece, and cells list it through a mirror of links to those pieces.
"""

import logging
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.util.text import digest, listed, printable

logger = logging.getLogger("stepwell")

MOST_GRANTS = 2000
MOST_SEARCHED = 50_000
"""The entries of one subfolder that are searched for hidden ones."""
_STORE_FILES = {"store.json", "log.duckdb"}


class _TooLarge(Exception):
    """A subfolder has too many entries to search."""


@dataclass
class _Search:
    """The readable pieces of one subfolder. `stamps` holds the folders whose listing decided them."""

    pieces: list[str] | None = None
    stamps: dict[str, int | None] = field(default_factory=dict)
    seen: int = 0


class SharedFolders:
    """The links and grants for one worker process. Mirrors are made in `mirrors`, which the worker can only read."""

    def __init__(self, folders: Sequence[str], mirrors: Path) -> None:
        self._folders, self._mirrors = folders, mirrors
        self._searches: dict[tuple[str, int], _Search] = {}
        self._stamps: dict[str, int | None] = {}
        self._links: dict[str, Path] = {}
        self._left_out: list[str] = []
        self.grants: list[str] = []
        self._scan()

    def links(self, *manifests: Container[str]) -> dict[str, Path]:
        """What each name should lead to now. A file or folder that a cell made, in a manifest, keeps its name."""
        if _changed(self._stamps):
            self._scan()
        return {
            name: path
            for name, path in self._links.items()
            if not any(f"{kind}:{name}" in manifest for manifest in manifests for kind in ("file", "folder", "link"))
        }

    def _scan(self) -> None:
        self._stamps = {folder: _stamp(folder) for folder in self._folders}
        self._links, self.grants = {}, []
        left_out = []
        for entry in (entry for folder in self._folders for entry in _list(folder)[0]):
            pieces = self._pieces(entry)
            if pieces is None or len(self.grants) + len(pieces) > MOST_GRANTS:
                left_out.append(entry.name)
            elif pieces:
                self.grants += pieces
                target = Path(entry.path) if pieces == [entry.path] else self._mirror(entry.path, pieces)
                self._links.setdefault(entry.name, target)
        if left_out and left_out != self._left_out:
            logger.warning(
                "Cells cannot see %s: there are too many files. Add what you need by name.", listed(left_out)
            )
        self._left_out = left_out

    def _pieces(self, entry: os.DirEntry[str]) -> list[str] | None:
        if not entry.is_dir():
            return [entry.path]
        search = self._searches.get(key := (entry.path, entry.inode()))
        if search is None or _changed(search.stamps):
            search = self._searches[key] = _Search()
            try:
                search.pieces = _readable_pieces(entry.path, search)
            except (_TooLarge, RecursionError):
                search.stamps.clear()
        self._stamps |= search.stamps
        return search.pieces

    def _mirror(self, folder: str, pieces: list[str]) -> Path:
        """A mirror is named by its contents. A change thus gives a path with no grant, and a new worker."""
        mirror = self._mirrors / f".{digest(*(f'{piece} {_inode(piece)}' for piece in pieces))}"
        if not mirror.exists():
            for piece in pieces:
                link = mirror / os.path.relpath(piece, folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(piece)
        return mirror


def _readable_pieces(folder: str, search: _Search) -> list[str]:
    """The fewest files and folders that cover all of `folder` but what is hidden."""
    stamp = _stamp(folder)
    entries, hides = _list(folder)
    search.seen += len(entries)
    if search.seen > MOST_SEARCHED:
        raise _TooLarge
    pieces = [piece for e in entries for piece in (_readable_pieces(e.path, search) if e.is_dir() else [e.path])]
    if not hides and pieces == [entry.path for entry in entries]:
        return [folder]
    search.stamps[folder] = stamp
    return pieces


def _list(folder: str) -> tuple[list[os.DirEntry[str]], bool]:
    """The visible files and folders, files first, and whether any is hidden. A store counts as hidden."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return [], True
    if {entry.name for entry in entries} >= _STORE_FILES:
        return [], True
    visible = [entry for entry in entries if not entry.name.startswith(".") and printable(entry.name) == entry.name]
    plain = [entry for entry in visible if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)]
    return sorted(plain, key=lambda entry: (entry.is_dir(), entry.name)), len(visible) < len(entries)


def _changed(stamps: dict[str, int | None]) -> bool:
    return any(_stamp(folder) != stamp for folder, stamp in stamps.items())


def _stamp(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None
