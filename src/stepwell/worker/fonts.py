"""matplotlib's list of fonts. The host makes it once and hands out copies, which no worker shares."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

from stepwell.util.atomic import atomic_path
from stepwell.worker.process import environment, python

# Only matplotlib's own fonts: a worker can read no others, and figures then look the same on every machine.
_MAKE = """
import matplotlib
from matplotlib import font_manager
manager = font_manager.fontManager
manager.ttflist, manager.afmlist = (
    [font for font in fonts if font.fname.startswith(matplotlib.get_data_path())]
    for fonts in (manager.ttflist, manager.afmlist)
)
font_manager.json_dump(manager, f"{matplotlib.get_cachedir()}/fontlist-v{manager.__version__}.json")
"""


@functools.cache
def font_list() -> tuple[str, bytes]:
    """The name and content of the file. Without one, matplotlib makes its own in the worker."""
    import platformdirs

    try:
        spec = importlib.util.find_spec("matplotlib")
        origin = str(spec and spec.origin)
        installation = hashlib.sha256(f"{origin} {os.stat(origin).st_ctime_ns}".encode()).hexdigest()[:16]
        cache = platformdirs.user_cache_path("stepwell") / "fonts" / installation
        for kept in cache.glob("fontlist-*.json"):
            return kept.name, kept.read_bytes()
        name, content = _make()
    except (OSError, RuntimeError, ValueError, subprocess.SubprocessError):
        return "", b""
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with atomic_path(cache / name) as draft:
            draft.write_bytes(content)
    return name, content


def _make() -> tuple[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        env = environment(Path(scratch)) | {"MPL_IGNORE_SYSTEM_FONTS": "1"}
        subprocess.run(python(_MAKE), env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=True)
        [made] = Path(env["MPLCONFIGDIR"]).glob("fontlist-*.json")
        return made.name, made.read_bytes()
