"""Saving the files, figures and variables of a session to the user's disk."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import stepwell
from stepwell import Image, InputError, NotFound
from stepwell.display.charts import chart_of
from stepwell.display.screen import Screen
from stepwell.interactive import variable_files


def file_safe_id(id: str) -> str:
    """Shorten an id for a file name. The ids of an unpacked session may hold any character."""
    return "".join(filter(str.isalnum, id))[:8] or "_"


def image_suffix(image: Image) -> str:
    return ".png" if image.media_type == "image/png" else ".jpg"


def figures_of(cells: Iterable["stepwell.Cell"]) -> dict[str, Callable[[], bytes]]:
    """A file name for each image and chart of these cells, with the function that gives its content."""
    kept = [cell for cell in cells if not cell.undone]
    images = (image for cell in kept for image in cell.images)
    charts = (output for cell in kept for output in cell.outputs if chart_of(output))
    return {
        **{f"figure-{number}{image_suffix(it)}": partial(bytes, it.data) for number, it in enumerate(images, 1)},
        **{f"chart-{number}.html": partial(_chart_file, it) for number, it in enumerate(charts, 1)},
    }


def _chart_file(output: dict[str, object]) -> bytes:
    from stepwell.display.bundles import bundle_html

    return f'<!doctype html><meta charset="utf-8"><title>Chart</title>{bundle_html(output)}'.encode()


def save_all(session: "stepwell.Session", cells: Iterable["stepwell.Cell"], folder: Path, screen: Screen) -> None:
    """Save all of the session's files, and the figures of `cells`."""
    saved = [session.save(name, unused(folder, name)) for name in session.files()]
    for name, content in figures_of(cells).items():
        saved.append(unused(folder, name))
        saved[-1].parent.mkdir(parents=True, exist_ok=True)
        saved[-1].write_bytes(content())
    for path in saved:
        screen.line(f"Saved {path}")
    if not saved:
        screen.line("No cell has made a file or a figure, so nothing was saved.")


def save_named(session: "stepwell.Session", name: str, path: str | None = None, guarded: bool = False) -> Path:
    """Save a file, a figure or a variable. An existing file is replaced only if `path` names it."""
    if name in session.files():
        target = _target(path, Path(name).name)
        if Path(name).suffix.lower() != target.suffix.lower() and target.suffix.lower() in (".xlsx", ".parquet"):
            raise InputError(f"{name} is a file, which is copied as it is; keep its suffix, or save a variable.")
        return session.save(name, target)
    figures = figures_of(session.transcript().cells.values())
    if figure := next((known for known in figures if name in (known, Path(known).stem)), None):
        (target := _target(path, figure)).write_bytes(figures[figure]())
    elif name in session.variables():
        value = session.get(name)
        variable_files.write(value, target := _target(path, name + variable_files.suffix(value)), guarded=guarded)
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
