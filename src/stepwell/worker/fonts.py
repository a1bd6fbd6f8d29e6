"""matplotlib's list of fonts. The host makes it once and hands out copies, which no worker shares."""

import contextlib
import hashlib
import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stepwell.util.atomic import atomic_path
from stepwell.worker.process import environment, python

# A worker can read only matplotlib's own fonts and those in `folders()`.
_MAKE = """
import contextlib, sys, matplotlib
from matplotlib import font_manager
manager = font_manager.fontManager
manager.ttflist, manager.afmlist = (
    [font for font in fonts if font.fname.startswith(matplotlib.get_data_path())]
    for fonts in (manager.ttflist, manager.afmlist)
)
for path in sorted(sys.stdin.read().splitlines()):
    with contextlib.suppress(Exception):
        manager.addfont(path)
font_manager.json_dump(manager, f"{matplotlib.get_cachedir()}/fontlist-v{manager.__version__}.json")
"""
_SYSTEM_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "/Library/Fonts", "/System/Library/Fonts")
_USER_FOLDERS = ("~/.fonts", "~/.local/share/fonts", "~/Library/Fonts")


def folders() -> list[str]:
    """The folders of the user's fonts, which every worker may read."""
    own = [os.path.join(data, "fonts")] if (data := os.environ.get("XDG_DATA_HOME")) else []
    found = dict.fromkeys([*_SYSTEM_FOLDERS, *map(os.path.expanduser, _USER_FOLDERS), *own])
    return [folder for folder in found if os.path.isabs(folder) and os.path.isdir(folder)]


def font_list() -> tuple[str, bytes]:
    """The name and content of the file. Without one, matplotlib makes its own in the worker."""
    import platformdirs

    try:
        spec = importlib.util.find_spec("matplotlib")
        origin = str(spec and spec.origin)
        files = "\n".join(sorted(_font_files()))
        installation = hashlib.sha256(os.fsencode(f"{origin} {os.stat(origin).st_ctime_ns} {files}")).hexdigest()[:16]
        cache = platformdirs.user_cache_path("stepwell") / "fonts" / installation
        for kept in cache.glob("fontlist-*.json"):
            return kept.name, kept.read_bytes()
        name, content = _make(files)
    except (OSError, RuntimeError, ValueError, subprocess.SubprocessError):
        return "", b""
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with atomic_path(cache / name) as draft:
            draft.write_bytes(content)
    return name, content


def _font_files() -> Iterator[str]:
    for folder in folders():
        for parent, _, names in os.walk(folder):
            yield from (f"{parent}/{name}" for name in names if name.lower().endswith((".ttf", ".otf", ".ttc")))


def _make(files: str) -> tuple[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        env = environment(Path(scratch)) | {"MPL_IGNORE_SYSTEM_FONTS": "1"}
        subprocess.run(python(_MAKE), env=env, input=os.fsencode(files), capture_output=True, timeout=120, check=True)
        [made] = Path(env["MPLCONFIGDIR"]).glob("fontlist-*.json")
        return made.name, made.read_bytes()
