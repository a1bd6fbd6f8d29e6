"""Taking out the files and figures that cells made."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stepwell import Image, InputError
from stepwell.cli import figures
from stepwell.cli.screen import Screen

if TYPE_CHECKING:
    from stepwell import Session

save_flag = click.option(
    "--save", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Copy files and figures here."
)


def figures_of(session: "Session") -> list[Image]:
    return [image for cell in session.transcript().cells.values() if not cell.undone for image in cell.images]


def figure_names(images: Iterable[Image]) -> dict[str, Image]:
    return {f"figure-{number}{figures.suffix(image)}": image for number, image in enumerate(images, 1)}


def save_all(session: "Session", images: Iterable[Image], folder: Path, screen: Screen) -> None:
    saved = [session.save(name, unused(folder, name)) for name in session.files()]
    for name, image in figure_names(images).items():
        saved.append(unused(folder, name))
        saved[-1].parent.mkdir(parents=True, exist_ok=True)
        image.save(saved[-1])
    for path in saved:
        screen.line(f"Saved {path}")
    if not saved:
        screen.line("No cell has made a file or a figure, so nothing was saved.")


def unused(folder: Path, name: str) -> Path:
    """A cell chose the name, so it may neither replace a file nor lead out of the folder."""
    wanted = path = folder / name
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} would lie outside {folder}; save to an empty folder")
    number = 1
    while os.path.lexists(path):
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path
