"""Sets up pandas and matplotlib for a reader that is a model, at the moment that a cell imports them."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepwell_sandbox.importing import after_import
from stepwell_sandbox.wire.protocol import FontsReply


def prepare_on_import(fetch_fonts: Callable[[], FontsReply], show_figures: Callable[..., None]) -> None:
    def matplotlib(module: Any) -> None:
        module.rcParams["backend"] = "agg"
        fonts = fetch_fonts()
        if fonts.file_name:
            with contextlib.suppress(OSError):
                Path(module.get_cachedir(), os.path.basename(fonts.file_name)).write_bytes(fonts.payload)

    def pyplot(module: Any) -> None:
        def show(*args: object, **kwargs: object) -> None:
            """Show all open figures, and close them."""
            show_figures()

        module.show = show
        module.Figure.show = lambda figure, warn=True: show_figures(figure)

    after_import({"pandas": _pandas, "matplotlib": matplotlib, "matplotlib.pyplot": pyplot})


def _pandas(module: Any) -> None:
    module.set_option("display.max_columns", 500)
    module.set_option("display.expand_frame_repr", False)
    module.set_option("display.max_colwidth", 200)
