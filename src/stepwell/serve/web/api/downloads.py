"""Files that are made for one response."""

import shutil
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from stepwell.interactive import variable_files


async def download(write: Callable[[Path], Awaitable[Path]]) -> FileResponse:
    """Send the file that `write` makes in an empty folder. A browser saves it and never shows it."""
    folder = Path(tempfile.mkdtemp(prefix="stepwell-download-"))
    try:
        path = await write(folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return FileResponse(
        path,
        filename=path.name,
        media_type="application/octet-stream",
        headers={"Content-Security-Policy": "default-src 'none'; sandbox"},
        background=BackgroundTask(shutil.rmtree, folder),
    )


def write_table(frame: Any, path: Path) -> Path:
    for name, column in list(frame.items()):
        if path.suffix == ".xlsx" and getattr(column.dtype, "tz", None):  # Excel's dates have no time zone.
            frame[name] = column.astype("str")
    if path.suffix != ".csv":
        variable_files.write(frame, path)
        return path
    # Excel reads a CSV as UTF-8 only if it starts with the mark.
    variable_files.inert(frame).to_csv(path, index=False, encoding="utf-8-sig", errors="replace")
    return path
