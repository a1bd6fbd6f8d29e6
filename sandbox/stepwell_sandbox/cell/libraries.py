"""Fits libraries to a cell, at the moment that they are imported."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

from stepwell_sandbox import data_warnings
from stepwell_sandbox.cell import font_fallback
from stepwell_sandbox.cell.display import Displayer
from stepwell_sandbox.importing import after_import


def prepare_on_import(displayer: Displayer) -> None:
    after_import(
        {
            "pandas": _pandas,
            "polars": data_warnings.watch_polars,
            "matplotlib": functools.partial(_matplotlib, displayer),
            "matplotlib.pyplot": functools.partial(_pyplot, displayer),
            "matplotlib.text": font_fallback.install,
            "IPython.core.display_functions": functools.partial(_ipython, displayer),
            # Their default renderers give HTML that loads scripts from the network.
            "plotly.io._renderers": lambda module: setattr(module.renderers, "default", "plotly_mimetype"),
            "altair": lambda module: module.renderers.enable("mimetype"),
            "concurrent.futures": _futures,
        }
    )


def _pandas(module: Any) -> None:
    data_warnings.watch_pandas(module)
    # A model reads frames as text, so no column may be left out or wrapped.
    module.set_option("display.max_columns", 500)
    module.set_option("display.expand_frame_repr", False)
    module.set_option("display.max_colwidth", 200)


def _matplotlib(displayer: Displayer, module: Any) -> None:
    module.rcParams["backend"] = "agg"
    fonts = displayer.fonts()
    if fonts.file_name:
        with contextlib.suppress(OSError):
            Path(module.get_cachedir(), os.path.basename(fonts.file_name)).write_bytes(fonts.payload)


def _pyplot(displayer: Displayer, module: Any) -> None:
    def show(*args: object, **kwargs: object) -> None:
        """Show all open figures, and close them."""
        displayer.show_figures()

    module.show = show
    module.Figure.show = lambda figure, warn=True: displayer.show_figures(figure)


def _ipython(displayer: Displayer, module: Any) -> None:
    """The functions keep their names, so that a variable that holds one is saved as a reference to it."""
    replacements: dict[str, Any] = {
        "display": lambda *values, **options: displayer.show(*values, **options),
        "publish_display_data": lambda *args, **options: displayer.publish(*args, **options),
        "clear_output": lambda wait=False: None,
    }
    for name, function in replacements.items():
        setattr(module, name, functools.wraps(getattr(module, name))(function))


def _futures(module: Any) -> None:
    class ProcessPoolExecutor(module.ThreadPoolExecutor):  # type: ignore[misc]
        """A cell cannot start processes, so this pool has threads."""

        __module__, __qualname__ = "concurrent.futures", "ProcessPoolExecutor"

        def __init__(
            self, max_workers: Any = None, mp_context: Any = None, initializer: Any = None, initargs: Any = (), **_: Any
        ) -> None:
            super().__init__(max_workers, initializer=initializer, initargs=initargs)

    module.ProcessPoolExecutor = ProcessPoolExecutor
