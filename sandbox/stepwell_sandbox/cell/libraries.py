"""Sets up pandas and matplotlib for a reader that is a model, at the moment that a cell imports them."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

Preparation = Callable[[Any], None]


def prepare_on_import(fetch_fonts: Callable[[], dict[str, Any]], show_figures: Callable[..., None]) -> None:
    def matplotlib(module: Any) -> None:
        module.rcParams["backend"] = "agg"
        fonts = fetch_fonts()
        if fonts["name"]:
            with contextlib.suppress(OSError):
                Path(module.get_cachedir(), os.path.basename(fonts["name"])).write_bytes(fonts["payload"])

    def pyplot(module: Any) -> None:
        def show(*args: object, **kwargs: object) -> None:
            """Show all open figures, and close them."""
            show_figures()

        module.show = show
        module.Figure.show = lambda figure, warn=True: show_figures(figure)

    sys.meta_path.insert(0, _Finder({"pandas": _pandas, "matplotlib": matplotlib, "matplotlib.pyplot": pyplot}))


def _pandas(module: Any) -> None:
    module.set_option("display.max_columns", 500)
    module.set_option("display.expand_frame_repr", False)
    module.set_option("display.max_colwidth", 200)


class _Finder:
    def __init__(self, preparations: dict[str, Preparation]) -> None:
        self._preparations = preparations

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        prepare = self._preparations.pop(name, None)
        if prepare is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._preparations[name] = prepare
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_prepare(module: ModuleType) -> None:
            execute(module)
            prepare(module)

        spec.loader.exec_module = execute_and_prepare  # type: ignore[method-assign]
        return spec
