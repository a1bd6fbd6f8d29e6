"""Stored pickles name modules, classes and functions of this package. Whatever moves gets a row here."""

_PACKAGE = "stepwell_sandbox."
_MOVED = {
    # "old.module": "new.module", or "old.module:OldName": "new.module:NewName"
    "cell.halt": "cell.stopping",
    "snapshot.arrays": "snapshot.reducers.arrays",
    "snapshot.classes": "snapshot.reducers.classes",
    "snapshot.functions": "snapshot.reducers.callables",
    "snapshot.functions:build_cached": "snapshot.reducers.caches",
    "snapshot.handles": "snapshot.reducers.handles",
}


def current_name(module: str, name: str) -> tuple[str, str]:
    """Where to find what a pickle calls `name` in `module`."""
    if not module.startswith(_PACKAGE):
        return module, name
    old = module.removeprefix(_PACKAGE)
    new, _, renamed = (_MOVED.get(f"{old}:{name}") or _MOVED.get(old, old)).partition(":")
    return _PACKAGE + new, renamed or name
