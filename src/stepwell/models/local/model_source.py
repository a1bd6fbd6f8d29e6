"""From a model's name to its files: a path, or a Hugging Face repository fetched once."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import platformdirs

from stepwell.errors import ConfigError, ModelError

_SETTINGS = (
    *("config.json", "generation_config.json", "chat_template.jinja", "special_tokens_map.json"),
    *("tokenizer*.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json"),
)
# Pickled checkpoints are left out, since loading one can run code.
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q8_0")


def cache_folder() -> Path:
    return Path(os.environ.get("STEPWELL_LOCAL_CACHE") or platformdirs.user_cache_path("stepwell") / "models")


@dataclass(frozen=True)
class ModelSource:
    """Where a model is. A path has no `repository`; `tag` is what followed a colon in the name."""

    files: tuple[str, ...]
    revision: str
    tag: str | None = None
    repository: str | None = None
    folder: Path = Path()

    @property
    def is_gguf(self) -> bool:
        return not self._matching(*_WEIGHTS) or (self.tag or "").endswith(".gguf")

    def config(self) -> dict[str, Any]:
        return read_json(self._fetch(["config.json"]) / "config.json")

    def settings(self) -> Path:
        """The model's folder, holding at least all but the weights."""
        return self._fetch(self._matching(*_SETTINGS))

    def weights(self) -> Path:
        return self._fetch(self._matching(*_SETTINGS, *_WEIGHTS))

    def gguf(self) -> Path:
        files = sorted(f for f in self.files if (f.endswith(".gguf") and "mmproj" not in f) or f == self.tag)
        for tag in (self.tag,) if self.tag else (*_PREFERRED, ""):
            if found := [f for f in files if f == tag] or [f for f in files if tag.lower() in f.lower()]:
                parts = [f for f in files if _without_part(f) == _without_part(found[0])]
                return self._fetch(parts) / parts[0]
        raise ConfigError(f"No GGUF file matches {self.tag!r}; name one of: {', '.join(files)}.")

    def _matching(self, *patterns: str) -> list[str]:
        return [f for f in self.files if "/" not in f and any(fnmatch(f, pattern) for pattern in patterns)]

    def _fetch(self, files: list[str]) -> Path:
        if self.repository is None:
            return self.folder
        paths = [_download(self.repository, self.revision, file) for file in files]
        return paths[0].parents[files[0].count("/")]


def locate(name: str) -> ModelSource:
    """Find `PATH`, `OWNER/REPOSITORY`, or either with `:TAG`. Downloads no weights."""
    match = re.fullmatch(r"(.{2,}):([\w.-][\w./-]*)", name)
    place, tag = (match[1], match[2]) if match and not os.path.exists(name) else (name, None)
    path = Path(place).expanduser().absolute()
    if path.is_file():
        return ModelSource((path.name,), "", path.name, folder=path.parent)
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if f.is_file())
        stamp = repr([(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files])
        source = ModelSource(tuple(f.name for f in files), stamp, tag, folder=path)
    elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", place) and not place.endswith(".gguf"):
        listing = _listing(place)
        source = ModelSource(tuple(listing["files"]), listing["revision"], tag, repository=place)
    else:
        raise ConfigError(f"There is no model at {place}; give a GGUF file, a folder or OWNER/REPOSITORY.")
    if not any(f.endswith(".gguf") if source.is_gguf else f == "config.json" for f in source.files):
        raise ConfigError(f"{place} holds no safetensors or GGUF model; choose one that does.")
    return source


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def chat_template(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    template = read_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        return next((str(each["template"]) for each in template if each["name"] == "default"), None)
    return str(template) if template else None


def end_tokens(folder: Path) -> list[int]:
    tokens: list[int] = []
    for file in ("generation_config.json", "config.json"):
        given = read_json(folder / file).get("eos_token_id")
        tokens += [given] if isinstance(given, int) else given or []
    return list(dict.fromkeys(tokens))


def _download(repository: str, revision: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision), str):
        return Path(cached)
    if file.endswith((".safetensors", ".gguf")):  # the hub's progress bar shows only on a terminal
        print(f"Downloading {file} of {repository}.", file=sys.stderr)
    with _hub_errors(repository):
        return Path(hf_hub_download(repository, file, revision=revision))


def _without_part(file: str) -> str:
    return re.sub(r"-\d{5}-of-\d{5}", "", file)


def _listing(repository: str) -> dict[str, Any]:
    """The revision first seen and its files. Keeping them lets later runs work offline."""
    file = cache_folder() / repository.replace("/", "--") / "listing.json"
    if not file.exists():
        from huggingface_hub import model_info

        with _hub_errors(repository):
            info = model_info(repository, timeout=30)
        listing = {"revision": info.sha, "files": [each.rfilename for each in info.siblings or ()]}
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.urandom(4).hex()}")
        partial.write_text(json.dumps(listing))
        partial.replace(file)
    return read_json(file)


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client has changed its HTTP library, and so its errors, twice
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise ConfigError(
                f"Hugging Face has no model {repository} that you may read (HTTP {status}); "
                "check the name, or set HF_TOKEN if it is gated."
            ) from error
        raise ModelError(
            f"Cannot download {repository} ({first_line(error)}); "
            "check the network and the free disk space, or give the path of a copy.",
            "unavailable",
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
