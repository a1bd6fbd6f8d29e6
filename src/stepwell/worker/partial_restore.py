"""Decides when a large snapshot can stay unloaded, so that a resume takes no longer than an empty session's.

While cells use only small plain values and built-in functions, the worker holds only those values. The first cell that
could use anything else has the whole snapshot loaded before it runs.
"""

import ast
import builtins
from collections.abc import Mapping

from stepwell.schema.state import Entry

LARGE_BYTES = 64 << 20
_SELF_CONTAINED = frozenset(
    name
    for names in (
        "abs all any bin bool bytes chr dict divmod enumerate filter float format frozenset hex int isinstance",
        "len list map max min ord pow print range repr reversed round set sorted str sum tuple zip",
    )
    for name in names.split()
)
# The opcodes STACK_GLOBAL, and BINPERSID with MEMOIZE. They are spelled out because the host may not import pickle.
_NAMES_A_GLOBAL, _NAMES_A_DEFINITION = b"\x93", b"Q\x94"
_INTERNAL_PREFIXES = ("_", "gi_", "cr_", "ag_", "tb_", "f_")


def small_entries(manifest: Mapping[str, Entry]) -> dict[str, Entry] | None:
    """Return the entries that load without a chunk or an import, or `None` if all should be loaded at once."""
    entries = manifest.values()
    if sum(entry.size for entry in entries) < LARGE_BYTES or any("steps" in entry.meta for entry in entries):
        return None
    return {
        key: entry
        for key, entry in manifest.items()
        if key.startswith("var:")
        and not (entry.chunks or "codec" in entry.meta or _NAMES_A_GLOBAL in entry.inline)
        and _NAMES_A_DEFINITION not in entry.inline
    }


def can_run(code: str, loaded: Mapping[str, Entry], manifest: Mapping[str, Entry]) -> bool:
    """Whether a cell does the same with only the `loaded` entries of `manifest`."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    present: set[str] = set()
    unloaded: set[str] = set()
    for key, entry in manifest.items():
        names = entry.meta.get("names")
        (present if key in loaded else unloaded).update(map(str, names if isinstance(names, list) else ()))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    known = (present | _SELF_CONTAINED | (assigned - vars(builtins).keys())) - unloaded
    for node in nodes:
        match node:
            case ast.Name(name) if name not in known or name.startswith("_"):
                return False
            case ast.Attribute(attr=name) if name.startswith(_INTERNAL_PREFIXES):
                return False
            case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.For() | ast.If() | ast.Pass() | ast.Delete():
                pass
            case ast.stmt():
                return False
    return True
