"""What a cell shows besides what it prints: values, tables and figures."""

import io
import sys
import weakref
from typing import Any

from stepwell_sandbox.cell.stopping import CellStopper
from stepwell_sandbox.channel import Channel
from stepwell_sandbox.summary import tabulate
from stepwell_sandbox.wire.constants import IMAGE_BYTES
from stepwell_sandbox.wire.protocol import Fields, FontsReply, FontsRequest, ShowImage, ShowTable

_LONGEST_SIDE = 2000
"""In pixels. Providers shrink or refuse larger images."""


class Display:
    def __init__(self, channel: Channel, stopper: CellStopper, limits: Fields) -> None:
        self._channel = channel
        self._stopper = stopper
        self._image_limit: int = limits["images_per_cell"]
        self._text_limit: int = limits["output_chars"]
        self._images = 0
        self._shown: weakref.WeakSet[Any] = weakref.WeakSet()

    def begin(self) -> None:
        self._images = 0
        self._shown.clear()

    def notices(self) -> list[str]:
        if self._images <= self._image_limit:
            return []
        limit = self._image_limit
        return [f"Only the first {limit} of {self._images} figures were kept: Limits(images_per_cell={limit})."]

    def show(self, *values: Any, **_: object) -> None:
        """Show each value as it would appear at the end of a cell: as text, a table or a figure."""
        for value in values:
            if self._show_image(value):
                continue
            text = self._text(value)
            if sys.stdout is sys.__stdout__ and (table := tabulate(value)):
                with self._stopper.shielded():
                    self._channel.ask(ShowTable(text, table))
            else:
                print(text)

    def last_value(self, value: Any) -> Fields:
        if value is None:
            return {}
        if (figure := _figure_of(value)) is None:
            self._show_image(value)
        else:
            self.show_figures(figure)
        return {"value": self._text(value), "table": tabulate(value)}

    def show_figures(self, *figures: Any) -> None:
        """Show these figures, or else show and close all that are open. None appears twice unchanged."""
        for figure in figures or _open_figures():
            if (figure not in self._shown or figure.stale) and (figure.axes or figure.texts or figure.images):
                self._show_image(figure)
        if not figures:
            self.close_figures()

    def close_figures(self) -> None:
        if _open_figures():
            sys.modules["matplotlib.pyplot"].close("all")

    def fonts(self) -> FontsReply:
        with self._stopper.shielded():
            return self._channel.ask(FontsRequest())

    def _show_image(self, value: Any) -> bool:
        figure = _figure_of(value)
        if figure is None and (isinstance(value, type) or not hasattr(type(value), "_repr_png_")):
            return False
        if self._images >= self._image_limit:
            self._images += 1
        elif data := _png(value, figure):
            self._images += 1
            with self._stopper.shielded():
                self._channel.send(ShowImage(), data)
        else:
            return False
        if figure is not None:
            figure.stale = False
            self._shown.add(figure)
        return True

    def _text(self, value: Any) -> str:
        try:
            text = repr(value)
        except Exception as error:
            text = f"<{type(value).__name__} object, whose repr raised {type(error).__name__}: {error}>"
        return clip(text, self._text_limit)


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 2], text[len(text) - limit // 2 :]
    return f"{head}\n[{len(text) - limit:,} of {len(text):,} characters left out]\n{tail}"


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in sorted(managers, key=lambda manager: manager.num)]


def _figure_of(value: Any) -> Any:
    """The figure that `value` is, or that it wraps as seaborn's grids do."""
    if (module := sys.modules.get("matplotlib.figure")) is None:
        return None
    if type(value).__module__ == "seaborn.axisgrid":
        return value.figure
    return value if isinstance(value, module.Figure) else None


def _png(value: Any, figure: Any) -> bytes | None:
    try:
        data = value._repr_png_() if figure is None else _render(figure)
    except Exception as error:
        print(f"A figure could not be drawn. {type(error).__name__}: {error}", file=sys.stderr)
        return None
    data = data[0] if isinstance(data, tuple) else data
    if not isinstance(data, bytes) or not data.startswith(b"\x89PNG"):
        return None
    if len(data) > IMAGE_BYTES:
        print(f"An image of {len(data):,} bytes is too large to show; shrink it.", file=sys.stderr)
        return None
    return data


def _render(figure: Any) -> bytes:
    buffer = io.BytesIO()
    dpi = min(figure.dpi, _LONGEST_SIDE / max(figure.get_size_inches()))
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight")
    return buffer.getvalue()
