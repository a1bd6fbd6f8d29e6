"""The module that cells run in, and the built-in names that they see.

The runtime's functions are built-ins of cells only. So a variable can shadow one, `del` brings it
back, and no snapshot holds it.
"""

import ast
import builtins
import functools
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from stepwell_sandbox.snapshot.contract import MODULE_ATTRIBUTES

if TYPE_CHECKING:
    from stepwell_sandbox.cell.policy import Policy

CELL_PREFIX = "<cell "
_BUILTINS: dict[str, Any] = {}
_STANDARD: dict[str, Any] = {}
_MAIN = ModuleType("__main__")


class Fixture:
    """A built-in of the runtime. It pickles as its name, so variables can refer to it."""

    def __init__(self, name: str, doc: str | None = None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = doc

    def __reduce__(self) -> tuple[Any, ...]:
        return fixture, (self.__name__,)


class Function(Fixture):
    def __init__(self, name: str, function: Callable[..., Any], doc: str | None = None) -> None:
        super().__init__(name, doc or function.__doc__)
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


def fixture(name: str) -> Any:
    """The built-in of this name. One that the session no longer has fails when called, not when loaded."""

    def late(*args: Any, **kwargs: Any) -> Any:
        if name not in _BUILTINS:
            raise NameError(f"the function {name!r} is not available in this session")
        return _BUILTINS[name](*args, **kwargs)

    return _BUILTINS[name] if name in _BUILTINS else Function(name, late)


def is_cell_frame(frame: FrameType) -> bool:
    return frame.f_builtins is _BUILTINS or frame.f_code.co_filename.startswith(CELL_PREFIX)


def cell_frames(frame: FrameType | None) -> list[FrameType]:
    """The frames of a stack that run code written in cells."""
    frames = []
    while frame is not None:
        if is_cell_frame(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


def variables(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in MODULE_ATTRIBUTES}


def install_main() -> ModuleType:
    module = sys.modules["__main__"] = _MAIN
    _BUILTINS.update(vars(builtins))
    vars(module)["__builtins__"] = _BUILTINS
    sys.argv = [""]
    return module


def reset_main() -> dict[str, Any]:
    """The globals of cells, with whatever an earlier cell did to the module itself put right."""
    sys.modules["__main__"], names = _MAIN, vars(_MAIN)
    names.update(__builtins__=_BUILTINS, __name__="__main__")
    return names


def install_builtins(
    policy: "Policy", will_run: Callable[[CodeType], None], magics: Fixture, more: Mapping[str, Callable[..., Any]]
) -> None:
    def checked_compile(source: Any, filename: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
        compiled = compile(source, filename, mode, *args, **kwargs)
        if isinstance(compiled, CodeType):
            policy.check(source if isinstance(source, ast.AST) else ast.parse(source, filename, mode))
            will_run(compiled)
        return compiled

    def checked(run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def run_checked(source: Any, /, globals: Any = None, locals: Any = None, **kwargs: Any) -> Any:
            if globals is None:
                caller = sys._getframe(2)  # past Function.__call__
                globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
            elif isinstance(globals, dict):
                globals.setdefault("__builtins__", _BUILTINS)
            if isinstance(source, str | bytes | bytearray):
                text = source.lstrip(" \t") if isinstance(source, str) else source.lstrip(b" \t")
                source = checked_compile(text if run is eval else source, "<string>", run.__name__)
            return run(source, globals, locals, **kwargs)

        return run_checked

    functions: dict[str, Callable[..., Any]] = {
        "compile": checked_compile,
        "eval": checked(eval),
        "exec": checked(exec),
        "exit": _exit,
        "quit": _exit,
        "breakpoint": _breakpoint,
        **more,
    }
    _STANDARD.update(vars(builtins), load_table=_LoadTable("load_table"), **{magics.__name__: magics})
    _STANDARD.update({name: Function(name, function) for name, function in functions.items()})
    install_functions({})


def install_functions(functions: Mapping[str, Fixture]) -> None:
    """Make `functions` the host's functions, in place of any earlier ones."""
    wanted = {**_STANDARD, **functions}
    for name in _BUILTINS.keys() - wanted.keys():
        del _BUILTINS[name]
    _BUILTINS.update(wanted)


class _LoadTable(Function):
    """Imports the loader when it is first needed."""

    def __init__(self, name: str) -> None:
        Fixture.__init__(self, name, "load_table(path, *, sheet=None, ...): read a table file as a DataFrame.")

    def __getattr__(self, name: str) -> Any:
        if name != "__wrapped__":
            raise AttributeError(name)
        from stepwell_sandbox.tables import load_table

        return load_table


def _exit(code: object = None) -> None:
    """End the cell. The session goes on."""
    raise SystemExit(code)


def _breakpoint(*args: object, **kwargs: object) -> None:
    print("breakpoint() does nothing in a cell; print the values instead.", file=sys.stderr)
