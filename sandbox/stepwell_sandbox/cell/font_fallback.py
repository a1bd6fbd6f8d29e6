"""Lets matplotlib draw a character that its font lacks, with any font of the user's that has it."""

import contextlib
import functools
import sys
from typing import Any


def install(text_module: Any) -> None:
    """Matplotlib falls back only on the families that a chart names, so add one for each script that occurs."""
    fonts = sys.modules["matplotlib.font_manager"]
    find_fonts, get_layout = fonts.FontManager._find_fonts_by_props, text_module.Text._get_layout
    seen: set[str] = set()
    fallbacks: list[Any] = []

    def has_glyph(path: Any, character: str) -> bool:
        with contextlib.suppress(OSError, RuntimeError):
            return bool(fonts.get_font(path).get_char_index(ord(character)))
        return False

    def add_fallback(character: str) -> None:
        manager = fonts.fontManager
        if any(has_glyph(path, character) for path in fallbacks):
            return
        # DejaVu Sans is the default font, and "Last Resort" has a box for every character.
        usable = (font for font in manager.ttflist if "Last" not in font.name)
        ranked = sorted(usable, key=lambda f: (f.name != "DejaVu Sans", f.style != "normal", f.weight != 400, f.fname))
        if found := next((font.fname for font in ranked if has_glyph(font.fname, character)), None):
            fallbacks.append(found)

    @functools.wraps(get_layout)
    def get_layout_with_fallbacks(text: Any, *args: Any, **kwargs: Any) -> Any:
        if not (string := text.get_text()).isascii():
            for character in sorted(set(filter(str.isprintable, string)) - seen):
                seen.add(character)
                add_fallback(character)
        return get_layout(text, *args, **kwargs)

    @functools.wraps(find_fonts)
    def find_fonts_and_fallbacks(manager: Any, prop: Any, fontext: str = "ttf", *args: Any, **kwargs: Any) -> Any:
        found = find_fonts(manager, prop, fontext, *args, **kwargs)
        return [*found, *(path for path in fallbacks if fontext == "ttf" and path not in found)]

    fonts.FontManager._find_fonts_by_props = find_fonts_and_fallbacks
    text_module.Text._get_layout = get_layout_with_fallbacks
