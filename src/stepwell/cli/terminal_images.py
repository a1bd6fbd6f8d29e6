"""Figures: drawn in terminals that can, and otherwise saved and named."""

import base64
import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwell import Image
from stepwell.cli.trust import user_folder
from stepwell.display.screen import Screen
from stepwell.events import CellStarted
from stepwell.interactive.saved_files import file_safe_id, image_suffix

_KITTY_CHUNK = 4096
_WIDEST = 80


def image_of(bundle: Mapping[str, Any]) -> Image | None:
    for kind in ("image/png", "image/jpeg"):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return Image(data=base64.b64decode(bundle[kind]), media_type=kind)
    return None


def show(image: Image, screen: Screen, cell: CellStarted, number: int) -> None:
    if screen.is_terminal and (sequence := inline(image, min(screen.width - 1, _WIDEST))):
        screen.end_line()
        screen.control(sequence + "\n")
        return
    path = _folder(cell.session) / f"{file_safe_id(cell.id)}-{number}{image_suffix(image)}"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        image.save(path)
    except OSError as error:
        screen.warn(f"A figure cannot be written to {path} ({error.strerror}); `stepwell files --save` has it.")
    else:
        screen.line(f"Figure: {path}", "cyan")


def inline(image: Image, columns: int) -> str | None:
    """The sequence that draws an image in kitty or iTerm2. tmux and screen pass on neither protocol."""
    term, program = os.environ.get("TERM", ""), os.environ.get("TERM_PROGRAM", "")
    if "TMUX" in os.environ or term.startswith(("screen", "tmux")):
        return None
    data = base64.b64encode(image.data).decode()
    if term in ("xterm-kitty", "xterm-ghostty") and image.media_type == "image/png":
        return "".join(
            f"\x1b_G{'' if at else f'a=T,f=100,q=2,c={columns},'}m={int(at + _KITTY_CHUNK < len(data))};"
            f"{data[at : at + _KITTY_CHUNK]}\x1b\\"
            for at in range(0, len(data), _KITTY_CHUNK)
        )
    if program in ("iTerm.app", "WezTerm") or os.environ.get("LC_TERMINAL") == "iTerm2":
        return f"\x1b]1337;File=inline=1;size={len(image.data)};width={columns}:{data}\a"
    return None


def remove_saved(session: str) -> None:
    shutil.rmtree(_folder(session), ignore_errors=True)


def _folder(session: str) -> Path:
    return user_folder("cache") / "figures" / file_safe_id(session)
