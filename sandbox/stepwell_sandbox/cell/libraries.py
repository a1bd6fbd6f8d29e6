"""Fits libraries to a cell, at the moment that they are imported."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any

from stepwell_sandbox import data_warnings
from stepwell_sandbox.cell import font_fallback
from stepwell_sandbox.cell.display import Displayer
from stepwell_sandbox.importing import Action, after_import

_ALTAIR_ROWS = 200_000


def prepare_on_import(displayer: Displayer) -> None:
    actions: dict[str, Action] = {
        "pandas": _pandas,
        "polars": data_warnings.watch_polars,
        "matplotlib": functools.partial(_matplotlib, displayer),
        "matplotlib.pyplot": functools.partial(_pyplot, displayer),
        "matplotlib.text": font_fallback.install,
        "IPython.core.display_functions": functools.partial(_ipython, displayer),
        "plotly.io._renderers": _plotly,
        "altair": _altair,
        "tqdm.notebook": _tqdm,
        # It would start an IPython shell.
        "matplotlib_inline.backend_inline": lambda module: setattr(module, "set_matplotlib_formats", _ignore),
        "concurrent.futures": _futures,
        "concurrent.futures.process": _process_pools,
    }
    after_import({name: functools.partial(_if_it_fits, action) for name, action in actions.items()})


def _if_it_fits(action: Action, module: Any) -> None:
    """A version of a library that lacks what an action replaces must still import."""
    with contextlib.suppress(AttributeError):
        action(module)


def _ignore(*args: object, **options: object) -> None:
    pass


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
    @functools.wraps(module.show)  # So that a variable that holds it is saved as a reference.
    def show(*args: object, **kwargs: object) -> None:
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


def _plotly(module: Any) -> None:
    """Whichever renderer a notebook asks for, give the chart's JSON. The others load scripts or open a browser."""

    def as_json(renderers: Any, figure: Any, renderers_string: Any = None, config: Any = None, **_: Any) -> Any:
        return module.PlotlyRenderer(config).to_mimebundle(figure)

    module.renderers.default = "plotly_mimetype"
    type(module.renderers)._build_mime_bundle = as_json
    type(module.renderers)._perform_external_rendering = _ignore
    type(module.renderers)._activate_pending_renderers = _ignore


def _altair(module: Any) -> None:
    """Whichever renderer a notebook asks for, give the chart's JSON. Its size is bounded like that of any output."""
    module.renderers.enable("mimetype")
    as_json = module.renderers.get()
    module.renderers.get = lambda: as_json
    module.data_transformers.enable("default", max_rows=_ALTAIR_ROWS)


def _tqdm(module: Any) -> None:
    """A cell has no widgets, so the bars are text."""
    module.tqdm = module.tqdm_notebook = module.std_tqdm
    module.trange = module.tnrange = sys.modules["tqdm.std"].trange


def _process_pools(module: Any) -> None:
    module.ProcessPoolExecutor = sys.modules["concurrent.futures"].ProcessPoolExecutor


def _futures(module: Any) -> None:
    class ProcessPoolExecutor(module.ThreadPoolExecutor):  # type: ignore[misc]
        """A cell cannot start processes, so this pool has threads."""

        __module__, __qualname__ = "concurrent.futures", "ProcessPoolExecutor"

        def __init__(
            self, max_workers: Any = None, mp_context: Any = None, initializer: Any = None, initargs: Any = (), **_: Any
        ) -> None:
            super().__init__(max_workers, initializer=initializer, initargs=initargs)

    module.ProcessPoolExecutor = ProcessPoolExecutor
