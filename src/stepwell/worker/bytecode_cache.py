"""Fills the cache of bytecode that workers read, in the background, with what they had to compile."""

import atexit
import contextlib
import functools
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path

from stepwell.worker.process import environment, python

_MOST_SOURCES = 50_000
_PATH_CHARS = 4096
_asked: set[str] = set()
_one_at_a_time = threading.Lock()


@functools.cache
def cache_folder() -> Path | None:
    import platformdirs

    try:
        folder = platformdirs.user_cache_path("stepwell") / "bytecode"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder


def compile_later(sources: Iterable[str]) -> None:
    new = [source for source in sources if source not in _asked and len(source) <= _PATH_CHARS]
    if new and len(_asked) + len(new) <= _MOST_SOURCES and (cache := cache_folder()):
        _asked.update(new)
        threading.Thread(target=_compile, args=(new, cache), name="stepwell-bytecode", daemon=True).start()


def _compile(sources: list[str], cache: Path) -> None:
    command = [*python("from stepwell_sandbox.bytecode import fill_cache; fill_cache()"), str(cache)]
    env = environment(None)  # A worker can write to its home folder, so Python must not look for packages there.
    quiet = subprocess.DEVNULL
    with _one_at_a_time, contextlib.suppress(OSError):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=env, cwd="/")
        atexit.register(process.kill)
        process.communicate("\n".join(sources).encode())
        atexit.unregister(process.kill)
