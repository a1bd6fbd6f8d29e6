"""A tracker with a host of its own, in this process: what a worker does, without the process."""

import builtins
import hashlib
import json
import linecache
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
from hypothesis import HealthCheck, Phase, settings

from stepwell_sandbox.snapshot import ChunkMissing, Refused, Tracker

# Shrinking a program of sessions takes minutes.
QUICK_AND_SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.chunks = {}
        self.sent = self.read = 0

    def put(self, pieces):
        keys = [hashlib.blake2b(piece, digest_size=16).hexdigest() for piece in pieces]
        for key, piece in zip(keys, pieces, strict=True):
            assert 0 < len(piece) <= 1 << 20
            self.chunks[key] = bytes(piece)
            self.sent += len(piece)
        return keys

    def link(self, keys):
        for key in self.chunks.keys() & keys:
            if not (self.folder / key).exists():
                (self.folder / key).write_bytes(self.chunks[key])
        return str(self.folder)

    def read_into(self, keys, target):
        at = 0
        for key in keys:
            if key not in self.chunks:
                raise ChunkMissing(key)
            target[at : at + len(self.chunks[key])] = self.chunks[key]
            at += len(self.chunks[key])
        assert at == len(target)
        self.read += at


class InProcessSession:
    """Use it as a context manager: it takes over `__main__` and the working folder."""

    def __init__(self, folder: Path, **options):
        self.host = Host(folder)
        self.manifest = {}
        self.steps = self.workers = 0
        self._folder = folder
        self._test = os.environ.setdefault("PYTEST_CURRENT_TEST", "")
        self._options = {"seed": 7, "workspace_mb": 64, "workspace_files": 200, **options}

    def __enter__(self):
        self._outside = sys.modules["__main__"], os.getcwd(), sys.meta_path[:]
        self._start()
        return self

    def __exit__(self, *error):
        self.tracker.restore(dict.fromkeys(self.manifest))
        sys.modules["__main__"], folder, sys.meta_path[:] = self._outside
        os.chdir(folder)

    def _start(self):
        self.workers += 1
        self.workspace = self._folder / f"workspace{self.workers}"
        self.workspace.mkdir()
        os.chdir(self.workspace)
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.names = vars(module)
        self.names["__builtins__"] = dict(vars(builtins))
        self.tracker = Tracker(module, self.workspace, self.host, **self._options)
        self.names["__builtins__"]["__import__"] = self.tracker.import_module

    def execute(self, code):
        os.environ["PYTEST_CURRENT_TEST"] = self._test  # pytest changes it, and that is no cell's doing
        self.steps += 1
        filename = f"<cell s{self.steps}>"
        linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
        compiled = compile(code, filename, "exec", dont_inherit=True)
        self.tracker.begin(f"s{self.steps}")
        self.tracker.will_run(compiled)
        exec(compiled, self.names)

    def run(self, *cells):
        """Commit each cell, and return what the last one committed."""
        for code in cells:
            self.execute(code)
            try:
                committed = self.record(self.tracker.commit())
            except Refused:
                self.tracker.undo()
                raise
        return committed

    def record(self, committed):
        for key, entry in committed.delta.items():
            if entry is None:
                self.manifest.pop(key, None)
            else:
                assert len(entry["inline"]) <= 4096
                assert entry["size"] == len(entry["inline"]) + sum(len(self.host.chunks[k]) for k in entry["chunks"])
                self.manifest[key] = {**entry, "meta": json.loads(json.dumps(entry["meta"]))}
        return committed

    def fail(self, code):
        self.execute(code)
        return self.tracker.undo()

    def check(self, expression):
        """Evaluate in a cell that is then undone."""
        self.execute(f"_result = ({expression})")
        value = self.names["_result"]
        self.tracker.undo()
        return value

    def go_to(self, manifest, **options):
        delta = dict.fromkeys(self.manifest.keys() - manifest.keys())
        delta |= {key: entry for key, entry in manifest.items() if self.manifest.get(key) != entry}
        self.manifest = dict(manifest)
        return self.tracker.restore(delta, **options)

    def restart(self, *, clean=True):
        manifest = self.manifest
        self.go_to({})
        for name in [name for name in linecache.cache if name.startswith("<cell ")]:
            del linecache.cache[name]
        self._start()
        loaded = self.go_to(manifest)
        assert not (clean and (loaded.failed or loaded.missing or loaded.notices)), loaded
        return loaded

    def stored(self, code):
        """The bytes that this cell sends to the host."""
        before = self.host.sent
        delta = self.run(code).delta
        return self.host.sent - before + sum(len(entry["inline"]) for entry in delta.values() if entry)


def shape(value, seen):
    """The graph of objects, with each object numbered, so that aliases count."""
    if value is None or type(value) in (int, str):
        return value
    if type(value) is tuple:
        return [shape(item, seen) for item in value]
    if id(value) in seen:
        return ("again", seen[id(value)][0])
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        arrays = [other for _, other in seen.values() if isinstance(other, np.ndarray)]
        return value.tolist(), [np.shares_memory(value, other) for other in arrays]
    if isinstance(value, list | dict):
        return [shape(item, seen) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, type):
        return shape(value.shared, seen), value.put.__code__.co_code
    if hasattr(value, "__code__"):
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return value.__code__.co_names, shape(value.__defaults__, seen), shape(cells, seen)
    return shape(value.__self__ if callable(value) else (type(value), vars(value)), seen)
