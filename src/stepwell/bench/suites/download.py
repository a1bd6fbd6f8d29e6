"""Finding a suite's file: under the user's path, or in a cache that is filled from its authors' repository."""

import os
import sys
from pathlib import Path
from urllib.parse import quote

from stepwell import InputError
from stepwell.util.atomic import atomic_path

_HOST = "https://raw.githubusercontent.com"


def locate(path: Path | None, origin: str, name: str) -> Path:
    """Find the file `name` under `path`, or fetch it once from `origin`, a folder at GitHub."""
    if path is not None:
        if path.is_file():
            return path
        unzipped = path / name.removesuffix(".gz")
        return unzipped if unzipped.is_file() else path / name
    cached = _cache() / origin / name
    if not cached.is_file():
        host = os.environ.get("STEPWELL_BENCH_MIRROR") or _HOST
        _download(f"{host.rstrip('/')}/{origin}/{quote(name)}", cached)
    return cached


def _cache() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("STEPWELL_BENCH_CACHE") or user_cache_path("stepwell") / "bench")


def _download(url: str, target: Path) -> None:
    import httpx

    print(f"Downloading {target.name} to {target.parent}", file=sys.stderr)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        download = httpx.stream("GET", url, follow_redirects=True, timeout=30)
        with download as response, atomic_path(target) as draft, draft.open("wb") as file:
            file.writelines(response.raise_for_status().iter_bytes())
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        raise InputError(f"Cannot download {url}: {cause}. Try again, or get the data and give its --path.") from error
