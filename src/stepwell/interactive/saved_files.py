"""Saving the files, figures and variables of a session to the user's disk."""

import os
from collections.abc import Iterable
from pathlib import Path

import stepwell
from stepwell import Image, InputError, NotFound
from stepwell.display.screen import Screen
from stepwell.interactive import variable_files


def file_safe_id(id: str) -> str:
    """Shorten an id for a file name. The ids of an unpacked session may hold any character."""
    return "".join(filter(str.isalnum, id))[:8] or "_"


def image_suffix(image: Image) -> str:
    return ".png" if image.media_type == "image/png" else ".jpg"


def figures_of(session: "stepwell.Session") -> list[Image]:
    return [image for cell in session.transcript().cells.values() if not cell.undone for image in cell.images]


def figure_names(images: Iterable[Image]) -> dict[str, Image]:
    return {f"figure-{number}{image_suffix(image)}": image for number, image in enumerate(images, 1)}


def save_all(session: "stepwell.Session", images: Iterable[Image], folder: Path, screen: Screen) -> None:
    saved = [session.save(name, unused(folder, name)) for name in session.files()]
    for name, image in figure_names(images).items():
        saved.append(unused(folder, name))
        saved[-1].parent.mkdir(parents=True, exist_ok=True)
        image.save(saved[-1])
    for path in saved:
        screen.line(f"Saved {path}")
    if not saved:
        screen.line("No cell has made a file or a figure, so nothing was saved.")


def save_named(session: "stepwell.Session", name: str, path: str | None = None) -> Path:
    """Save a file, a figure or a variable. An existing file is replaced only if `path` names it."""
    images = figure_names(figures_of(session))
    if name in session.files():
        return session.save(name, _target(path, Path(name).name))
    if image := images.get(name) or images.get(f"{name}.png"):
        image.save(target := _target(path, name if name in images else f"{name}.png"))
    elif name in session.variables():
        value = session.get(name)
        variable_files.write(value, target := _target(path, name + variable_files.suffix(value)))
    else:
        raise NotFound(f"{name} is no variable, file or figure of this session.")
    return target


def user_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{text} begins with a home folder that does not exist.") from None


def _target(path: str | None, name: str) -> Path:
    place = user_path(path or ".")
    target = unused(place, name) if place.is_dir() or str(path).endswith("/") else place
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def unused(folder: Path, name: str) -> Path:
    """Find a free path for `name` in `folder`. A cell chose the name, so it must not lead outside."""
    wanted = path = folder / name
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} would lie outside {folder}; save to an empty folder")
    number = 1
    while os.path.lexists(path):
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path
