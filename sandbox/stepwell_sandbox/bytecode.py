"""Bytecode for installed modules that came without it.

Some installers compile nothing, and a worker may not write beside the sources, so each worker would
compile pandas anew. It looks in a cache instead, and names what is absent there for the host to add.
"""

import contextlib
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from stepwell_sandbox.confine import packages


def use_cache(cache: str) -> list[str]:
    """In a worker. The list collects the sources that had to be compiled."""
    uncompiled: list[str] = []
    get_data, source_to_code = SourceFileLoader.get_data, SourceFileLoader.source_to_code

    def get_data_or_cached(loader: SourceFileLoader, path: str) -> bytes:
        try:
            return get_data(loader, path)
        except FileNotFoundError:
            if not str(path).endswith(".pyc"):
                raise
        return get_data(loader, f"{cache}{path}")

    def note_and_compile(loader: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> CodeType:
        uncompiled.append(str(path))
        return source_to_code(loader, data, path, *args, **kwargs)  # type: ignore[call-arg, unused-ignore]

    patches = {"get_data": get_data_or_cached, "source_to_code": note_and_compile}
    for name, method in patches.items():
        setattr(SourceFileLoader, name, method)
    return uncompiled


def fill_cache() -> None:
    """In a process of the host's. Paths come from workers, so only installed sources are taken."""
    import py_compile

    os.nice(10)
    folders = packages.installed()
    roots = tuple(folder + os.sep for folder in (*folders, os.path.dirname(os.__file__), os.path.dirname(__file__)))
    for path in sys.stdin.read().splitlines():
        if path == os.path.normpath(path) and path.startswith(roots) and path.endswith(".py"):
            with contextlib.suppress(OSError, ValueError):
                py_compile.compile(path, sys.argv[1] + importlib.util.cache_from_source(path), quiet=2)
