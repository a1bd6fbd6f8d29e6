"""The folder that cells work in: its links to inputs, and the modules that can be imported from it."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from stepwell_sandbox.snapshot import Refused


class Workspace:
    def __init__(self, path: Path, libraries: Sequence[str]) -> None:
        self.path = path
        self._inputs: dict[str, str] = {}
        self._installed = list(sys.path)
        # Last, so that a file named like a library cannot take its place.
        sys.path += [*libraries, str(path)]
        sys.dont_write_bytecode = True

    def link_inputs(self, inputs: Mapping[str, str]) -> None:
        for name in self._inputs.keys() - inputs.keys():
            self._remove(name)
        self._inputs = dict(inputs)
        self._mend_links()

    def check_inputs(self) -> None:
        """Raise `Refused` if a cell removed or replaced the link to an input, having put it back."""
        for name in self._mend_links():
            raise Refused(f"the file {name!r} is a read-only input; write to another name")

    def return_home(self) -> list[str]:
        """Go back to the workspace, since no snapshot holds a working folder. Say so if the cell had left."""
        try:
            if os.getcwd() == str(self.path):
                return []
        except OSError:
            self.path.mkdir(exist_ok=True)
        os.chdir(self.path)
        return ["os.chdir lasts until the end of its cell; the next cell starts in the workspace again."]

    def is_installed_file(self, path: str) -> bool:
        """Whether a file belongs to the Python installation."""
        return path.startswith(tuple(self._installed))

    def is_installed(self, name: str) -> bool:
        """Whether a top-level module would come from the Python installation."""
        finders = (finder for finder in sys.meta_path if finder is not PathFinder)
        found = PathFinder.find_spec(name, self._installed)
        return bool(found) or any(finder.find_spec(name, None) for finder in finders)

    def _mend_links(self) -> list[str]:
        broken = [name for name, target in self._inputs.items() if self._target(name) != target]
        for name in broken:
            self._remove(name)
            os.symlink(self._inputs[name], self.path / name)
        return broken

    def _target(self, name: str) -> str | None:
        try:
            return os.readlink(self.path / name)
        except OSError:
            return None

    def _remove(self, name: str) -> None:
        path = self.path / name
        if not path.is_symlink() and path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
