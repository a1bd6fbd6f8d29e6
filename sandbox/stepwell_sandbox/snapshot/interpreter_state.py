"""State outside the namespace that results depend on: random generators, options, imported submodules."""

import importlib
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from stepwell_sandbox.importing import after_import
from stepwell_sandbox.snapshot.contract import Delta, Loaded, reason
from stepwell_sandbox.snapshot.entries import dump_state, load
from stepwell_sandbox.snapshot.pickling import SnapshotContext

STATE = "state:"
_IMPORTS = f"{STATE}imports"
Values = dict[str, Any]


class _Settings(NamedTuple):
    read: Callable[[Any], Values]
    """Copies a module's settings, as values that can be compared with `==`."""
    write: Callable[[Any, str, Any], object]
    """Changes one setting. `None` removes it."""


def _read_numpy_random(module: Any) -> Values:
    state = module.get_state(legacy=False)
    inner = {name: v.tolist() if hasattr(v, "tolist") else v for name, v in state["state"].items()}
    return {"state": {**state, "state": inner}}


def _read_pandas(module: Any) -> Values:
    options: Values = {}
    tables = [("", module._config.config._global_config)]
    for prefix, table in tables:
        for name, value in table.items():
            if type(value) is dict:
                tables.append((f"{prefix}{name}.", value))
            else:
                options[prefix + name] = value
    return options


def _read_matplotlib(module: Any) -> Values:
    options = dict(dict.items(module.rcParams))
    options |= {name: value[:] for name, value in options.items() if type(value) is list}
    options.pop("backend", None)  # it settles by itself when the first figure is made
    options.pop("backend_fallback", None)
    return options


def _read_decimal(module: Any) -> Values:
    context = module.getcontext()
    fields = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    return {name: getattr(context, name) for name in fields} | {"traps": dict(context.traps)}


def _write_numpy(module: Any, name: str, value: Any) -> None:
    (module.seterr if name == "errors" else module.set_printoptions)(**value)


def _write_filters(module: Any, name: str, filters: list[Any]) -> None:
    module.resetwarnings()
    module.filters[:] = filters


def _write_environment(module: Any, name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


_SETTINGS = {
    "os": _Settings(lambda _: dict(os.environ), _write_environment),
    "random": _Settings(lambda m: {"state": m.getstate()}, lambda m, _, state: m.setstate(state)),
    "warnings": _Settings(lambda m: {"filters": m.filters[:]}, _write_filters),
    "decimal": _Settings(_read_decimal, lambda m, name, value: setattr(m.getcontext(), name, value)),
    "numpy": _Settings(lambda m: {"print": m.get_printoptions(), "errors": m.geterr()}, _write_numpy),
    "numpy.random": _Settings(_read_numpy_random, lambda m, _, state: m.set_state(state)),
    "pandas": _Settings(_read_pandas, lambda m, name, value: m.set_option(name, value)),
    "matplotlib": _Settings(
        _read_matplotlib,
        lambda m, name, v: dict.__setitem__(m.rcParams, name, v[:] if type(v) is list else v),
    ),
    "mpmath": _Settings(lambda m: {"prec": m.mp.prec}, lambda m, name, value: setattr(m.mp, name, value)),
    "plotly.io._templates": _Settings(
        lambda m: {"default": m.templates.default}, lambda m, name, value: setattr(m.templates, name, value)
    ),
    "csv": _Settings(lambda m: {"limit": m.field_size_limit()}, lambda m, _, limit: m.field_size_limit(limit)),
    "sklearn": _Settings(lambda m: m.get_config(), lambda m, name, value: m.set_config(**{name: value})),
}


class InterpreterState:
    """Only what differs from a fresh interpreter is stored, one entry for each module."""

    def __init__(self, context: SnapshotContext, seed: int) -> None:
        self._context, self._seed = context, seed
        self._path = sys.path[:]
        self._settings = {"sys": _Settings(self._read_sys, self._write_sys), **_SETTINGS}
        self._defaults: dict[str, Values] = {}
        self._committed: dict[str, Values] = {}
        self._imports: set[str] = set()
        self._new_imports: set[str] = set()
        for name in self._settings.keys() & sys.modules.keys():
            self._adopt(name)
        after_import(dict.fromkeys(self._settings.keys() - sys.modules.keys(), lambda m: self._adopt(m.__name__)))

    def _adopt(self, name: str) -> None:
        if name == "random":
            random.seed(self._seed)
        elif name == "numpy.random":
            sys.modules[name].seed(self._seed % 2**32)
        with suppress(Exception):  # an option table that has moved must not stop the import
            self._defaults[name] = self._committed[name] = self._read(name)

    def _read(self, name: str) -> Values:
        return self._settings[name].read(sys.modules[name])

    def _read_sys(self, module: Any) -> Values:
        added = [(at, self._context.portable(str(p))) for at, p in enumerate(sys.path) if p not in self._path]
        return {"path": added, "recursion": sys.getrecursionlimit()}

    def _write_sys(self, module: Any, name: str, value: Any) -> None:
        if name == "recursion":
            sys.setrecursionlimit(value)
            return
        sys.path[:] = self._path
        for at, path in value:
            sys.path.insert(at, self._context.local(path))

    def note_imports(self, names: Iterable[str]) -> None:
        """A variable brings its own module back, but `import a.b` binds only `a`."""
        self._new_imports.update(n for n in names if "." in n and n in sys.modules and n not in self._imports)

    def plan(self, notices: list[str]) -> tuple[Delta, Callable[[], None]]:
        """Return the delta, and a function that records it as committed."""
        delta: Delta = {}
        changed = {}
        for name, committed in list(self._committed.items()):
            if name in sys.modules and not _same(now := self._read(name), committed):
                changed[name] = now
                difference = _difference(self._defaults[name], now)
                try:
                    delta[STATE + name] = dump_state(self._context, difference) if difference else None
                except Exception as error:
                    notices.append(f"The settings of {name} cannot be saved ({reason(error)}).")
        imports = self._imports | self._new_imports if self._new_imports else self._imports
        if self._new_imports:
            delta[_IMPORTS] = dump_state(self._context, sorted(imports))

        def apply() -> None:
            self._committed |= changed
            self._imports, self._new_imports = imports, set()

        return delta, apply

    def put_back(self) -> None:
        for name, committed in list(self._committed.items()):
            if name not in sys.modules or _same(now := self._read(name), committed):
                continue
            for key, value in _difference(now, committed).items():
                with suppress(Exception):
                    self._write(name, key, value)

    def _write(self, name: str, key: str, value: Any) -> None:
        if name == "warnings":
            _write_filters(warnings, key, value)
            return
        with warnings.catch_warnings(action="ignore"):
            self._settings[name].write(sys.modules[name], key, value)

    def restore(self, delta: Delta, result: Loaded) -> None:
        # The search path comes first, since the others import modules.
        for key in sorted(delta, key=lambda key: key != f"{STATE}sys"):
            name, entry = key.removeprefix(STATE), delta[key]
            try:
                value = load(self._context, entry)[""] if entry else {}
                if key == _IMPORTS:
                    self._import(value, result)
                elif entry or name in self._defaults:
                    importlib.import_module(name)
                    wanted = self._defaults[name] | value
                    gone = {key for key in value if value[key] is None} if name == "os" else set()
                    self._committed[name] = {key: wanted[key] for key in wanted if key not in gone}
                    self.put_back()
            except Exception as error:
                result.failed[key] = reason(error)

    def _import(self, names: Iterable[str], result: Loaded) -> None:
        self._imports, self._new_imports = set(names), set()
        for name in names:
            try:
                importlib.import_module(name)
            except Exception as error:
                result.notices.append(f"The module {name} could not be imported again ({reason(error)}).")


def _same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:
        return False


def _difference(old: Values, new: Values) -> Values:
    changed = {name: value for name, value in new.items() if name not in old or not _same(old[name], value)}
    return changed | dict.fromkeys(old.keys() - new.keys())
