"""Names of variables that the host gives."""

import ast
import builtins
import keyword
import re
import unicodedata
from collections.abc import Collection, Container, Iterable
from pathlib import PurePath

from stepwell.errors import ConfigError
from stepwell.util.text import parse

_DYNAMIC = frozenset(("eval", "exec", "globals", "vars", "locals", "query", "sql", "getattr"))
_USUAL_IMPORTS = frozenset(("pd", "np", "plt", "sns", "pl"))


def check_names(names: Iterable[str], reserved: Container[str], bound: Container[str]) -> None:
    for name in names:
        if not _is_name(name):
            raise ConfigError(f"{name!r} cannot name a variable; use a Python name")
        if name in reserved:
            raise ConfigError(f"{name} is reserved for the function of that name in cells; use another name")
        if name in bound:
            raise ConfigError(f"{name} is already bound, and bindings are read-only; use another name")


def _is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.isidentifier()
        and unicodedata.normalize("NFKC", name) == name
        and not keyword.iskeyword(name)
        and not (name.startswith("__") and name.endswith("__"))
    )


def variable_for(file_name: str, reserved: Container[str], taken: Container[str]) -> str:
    """A variable named after the file's stem, that hides nothing which a cell is likely to need."""
    stem = unicodedata.normalize("NFKC", PurePath(re.sub(r"(?i)\.gz$", "", file_name)).stem)
    words = "".join(letter if f"a{letter}".isidentifier() else " " for letter in stem).split()
    name = "_".join(words).strip("_") or "table"
    if not name.isidentifier():
        name = f"table_{name}"
    if keyword.iskeyword(name) or name in reserved or name in _USUAL_IMPORTS or hasattr(builtins, name):
        name += "_data"
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, 1 << 30))
    return next(candidate for candidate in candidates if candidate not in taken)


def used_by(code: str, names: Collection[str]) -> list[str]:
    """Those of `names` that the code reads: as names, or inside strings if it looks names up by text."""
    mentioned = [name for name in names if name in code]
    if not mentioned:
        return []
    try:
        nodes = list(ast.walk(parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return mentioned  # It may still run, once the worker has taken its magics out.
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return mentioned if _DYNAMIC & (read | attributes) else [name for name in mentioned if name in read]
