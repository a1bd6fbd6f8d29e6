"""What a cell shows besides what it prints: values, tables, figures and other MIME bundles."""

import base64
import contextlib
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from stepwell_sandbox.cell import rich_forms
from stepwell_sandbox.cell.stopping import CellStopper
from stepwell_sandbox.channel import Channel
from stepwell_sandbox.summary import tabulate
from stepwell_sandbox.wire.bundle_rules import DISPLAY_BYTES, DISPLAYS_PER_CELL, IMAGE_SIGNATURES
from stepwell_sandbox.wire.constants import IMAGE_BYTES
from stepwell_sandbox.wire.frames import encode
from stepwell_sandbox.wire.protocol import Fields, FontsReply, FontsRequest, ShowRequest

_PLAIN_TYPES = frozenset({bool, int, float, complex, str, bytes, list, tuple, dict, set})


class Displayer:
    def __init__(self, channel: Channel, stopper: CellStopper, limits: Fields) -> None:
        self._channel = channel
        self._stopper = stopper
        self._image_limit: int = limits["images_per_cell"]
        self._text_limit: int = limits["output_chars"]
        self._shown: weakref.WeakSet[Any] = weakref.WeakSet()
        self.begin()

    def begin(self) -> None:
        self._images = self._displays = self._bytes = self._kept_as_text = 0
        self._shown.clear()
        self.submitted: Fields | None = None

    def notices(self) -> list[str]:
        notices = []
        if self._images > (limit := self._image_limit):
            notices.append(
                f"Only the first {limit} of {self._images} figures were kept: Limits(images_per_cell={limit})."
            )
        if self._kept_as_text:
            bound = f"{DISPLAYS_PER_CELL:,} outputs of {DISPLAY_BYTES >> 20} MB in all"
            notices.append(f"A cell can display {bound}, so {self._kept_as_text:,} of them were kept only as text.")
        return notices

    def show(
        self, *values: Any, raw: bool = False, metadata: Fields | None = None, display_id: Any = None, **_: object
    ) -> "DisplayUpdater | None":
        """Show each value as it would appear at the end of a cell. With `raw`, each is a MIME bundle."""
        for value in values:
            if raw:
                self.publish(value, metadata)
            else:
                self._show_value(value, metadata or {})
        return DisplayUpdater() if display_id else None

    def publish(self, data: Mapping[str, Any], metadata: Fields | None = None, *_: object, **__: object) -> None:
        """Show a MIME bundle."""
        self._send(dict(data), dict(metadata or {}), str(data.get("text/plain", "")))

    def last_value(self, value: Any) -> Fields:
        """Show what `value` has beyond its text, and give its text and table."""
        if type(value) in _PLAIN_TYPES or (self._is_shown(rich_forms.figure_of(value))):
            return {"value": self._text(value)}
        return {"value": self._show_value(value, {}, result=True), "table": tabulate(value)}

    def note_submitted(self, *values: Any) -> None:
        """The host draws an answer itself, unless a cell has set how pandas writes numbers."""
        pandas = sys.modules.get("pandas")
        chosen = pandas and (pandas.get_option("display.float_format") or pandas.get_option("display.precision") != 6)
        self.submitted = tabulate(values[0]) if chosen and values else None

    def show_figures(self, *figures: Any) -> None:
        """Show these figures, or else show and close all that are open. None appears twice unchanged."""
        for figure in figures or _open_figures():
            if not self._is_shown(figure):
                self._show_value(figure, {})
        if not figures:
            self.close_figures()

    def close_figures(self) -> None:
        if _open_figures():
            sys.modules["matplotlib.pyplot"].close("all")

    def fonts(self) -> FontsReply:
        with self._stopper.shielded():
            return self._channel.ask(FontsRequest())

    def _is_shown(self, figure: Any) -> bool:
        """Whether a figure has been shown as it is now, or has nothing to show."""
        if figure is None:
            return False
        return (figure in self._shown and not figure.stale) or not (figure.axes or figure.texts or figure.images)

    def _show_value(self, value: Any, metadata: Fields, *, result: bool = False) -> str | None:
        if hasattr(type(value), "_ipython_display_") and not hasattr(type(value), "_repr_mimebundle_"):
            with contextlib.suppress(NotImplementedError):
                value._ipython_display_()
                return None
        figure = rich_forms.figure_of(value)
        if figure is not None and self._images >= self._image_limit:
            self._images += 1  # Drawing it would take time, and nobody would see it.
            text = self._text(value)
        else:
            data, own_metadata = rich_forms.forms_of(value)
            plain = data["text/plain"] if isinstance(data.get("text/plain"), str) else self._text(value)
            text = self._send(data, own_metadata | metadata, plain, None if result else tabulate(value), result)
        if figure is not None:
            figure.stale = False
            self._shown.add(figure)
        return text

    def _send(self, data: Fields, metadata: Fields, plain: str, table: Any = None, result: bool = False) -> str:
        """Send a bundle, or as much of it as the limits allow, and give its text."""
        image_type, image = _take_image(data)
        bundle = rich_forms.as_json(data)
        bundle.pop("text/plain", None)
        text = clip(rich_forms.short_text(bundle | ({image_type: ""} if image else {}), plain), self._text_limit)
        self._images += bool(image)
        if (image and self._images > self._image_limit) or (result and not (bundle or image)):
            return text
        request = ShowRequest(bundle | {"text/plain": text}, {}, table, result)
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            request.metadata = rich_forms.plain_json(metadata)
        size = len(encode(request)) + 20  # The id that it gets takes some more.
        fits = self._displays < DISPLAYS_PER_CELL and self._bytes + size <= DISPLAY_BYTES
        if image and not fits:
            request, size = ShowRequest({"text/plain": "[Image]"}, {}, None, result), 0
        if image or (fits and (result or sys.stdout is sys.__stdout__)):
            self._displays, self._bytes = self._displays + 1, self._bytes + size
            with self._stopper.shielded():
                self._channel.ask(request, image)
            return text
        self._kept_as_text += not fits
        if not result:
            print(text)
        return text

    def _text(self, value: Any) -> str:
        try:
            text = rich_forms.plain_text(value)
        except Exception as error:
            text = f"<{type(value).__name__} object, whose repr raised {type(error).__name__}: {error}>"
        return clip(text, self._text_limit)


class DisplayUpdater:
    """What `display(..., display_id=True)` gives. Output is logged, so an update is shown after it."""

    def update(self, value: Any, **options: Any) -> None:
        vars(sys.modules["__main__"])["__builtins__"]["display"](value, **options)

    display = update


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 2], text[len(text) - limit // 2 :]
    return f"{head}\n[{len(text) - limit:,} of {len(text):,} characters left out]\n{tail}"


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in sorted(managers, key=lambda manager: manager.num)]


def _take_image(data: Fields) -> tuple[str, bytes]:
    """Remove the PNG and JPEG forms from `data`, and give the first that is sound, with its true MIME type."""
    for content in [data.pop(mime_type, None) for mime_type in IMAGE_SIGNATURES]:
        with contextlib.suppress(ValueError):
            content = base64.b64decode(content) if isinstance(content, str) else content
        for mime_type, signature in IMAGE_SIGNATURES.items():
            if isinstance(content, bytes) and content.startswith(signature):
                if len(content) <= IMAGE_BYTES:
                    return mime_type, content
                print(f"An image of {len(content):,} bytes is too large to show; shrink it.", file=sys.stderr)
    return "", b""
