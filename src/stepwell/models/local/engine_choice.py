"""Choose an engine for a model, and convert the model for it once."""

import hashlib
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.errors import ConfigError
from stepwell.models.local.model_source import ModelSource, cache_folder, locate
from stepwell.util.atomic import atomic_path
from stepwell.util.extras import install_command

if TYPE_CHECKING:
    from stepwell.models.local.engine import Engine

_PACKAGES = {
    "llama": ("llama_cpp", "gguf", "huggingface_hub", "filelock"),
    "transformers": ("torch", "transformers"),
}
_INSTALL = {"llama": install_command("llama"), "transformers": install_command("local")}
HOW_TO_INSTALL = f"run {_INSTALL['llama']} (fast, needs a C++ compiler) or {_INSTALL['transformers']}"
_CONVERTER = 1  # raise it when converted files must be made again
_SMALL_BYTES = 2_500_000_000  # of 16-bit weights; four bits would cost a smaller model too much accuracy


def installed() -> bool:
    """Whether an engine is installed."""
    return any(map(_has, _PACKAGES))


def engines() -> list[str]:
    """The engines that may be used, the fastest first."""
    chosen = os.environ.get("STEPWELL_LOCAL_ENGINE")
    if chosen and chosen not in _PACKAGES:
        raise ConfigError(f"STEPWELL_LOCAL_ENGINE is {chosen!r}; set it to llama or transformers.")
    if found := [name for name in _PACKAGES if _has(name) and (not chosen or name == chosen)]:
        return found
    if chosen:
        raise ConfigError(f"The engine {chosen} is missing; run {_INSTALL[chosen]}.")
    raise ConfigError(f"Local models need an engine; {HOW_TO_INSTALL}.")


def threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _count("STEPWELL_LOCAL_THREADS", usable)


def largest_window() -> int:
    return _count("STEPWELL_LOCAL_WINDOW", 8192)


def stated_window(source: ModelSource) -> int:
    """The window of a safetensors model, from its settings alone."""
    config = source.config()
    return min(largest_window(), int(config.get("max_position_embeddings") or sys.maxsize))


def load(name: str) -> "Engine":
    usable, source = engines(), locate(name)
    if "llama" in usable:
        from stepwell.models.local.llama_engine import LlamaEngine

        if file := source.gguf() if source.is_gguf else _converted(source):
            return LlamaEngine(file, window=largest_window(), threads=threads())
    if "transformers" in usable and not source.is_gguf and not source.tag:
        from stepwell.models.local.torch_engine import TorchEngine

        return TorchEngine(source.weights(), window=stated_window(source), threads=threads())
    if "llama" not in usable:
        raise ConfigError(f"{name} needs the engine llama; run {_INSTALL['llama']}.")
    raise ConfigError(
        f"{name} cannot be converted for llama.cpp; name a GGUF version of it, "
        f"or run {_INSTALL['transformers']} and give no quantisation."
    )


def _has(engine: str) -> bool:
    return all(find_spec(package) for package in _PACKAGES[engine])


def _count(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ConfigError(f"{variable} is {text!r}; set it to a whole number above zero.")
    return int(text)


def _converted(source: ModelSource) -> Path | None:
    """The model as a quantised GGUF file, or `None` if it is not of a kind that we convert."""
    from filelock import FileLock

    from stepwell.models.local.llama_engine import QUANTISATIONS, quantise

    kind = source.tag and source.tag.upper()
    if kind and kind not in QUANTISATIONS:
        raise ConfigError(f"{source.tag} is not a quantisation; choose from {', '.join(QUANTISATIONS)}.")
    label = source.repository or source.folder.name
    digest = hashlib.sha256(f"{_CONVERTER} {source.revision}".encode()).hexdigest()[:12]
    target = cache_folder() / label.replace("/", "--") / f"{digest}-{kind or 'default'}.gguf"
    if target.exists():
        return target

    from stepwell.models.local.convert import convertible, write_gguf

    if not convertible(source.settings()):
        return None
    folder = source.weights()
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name("convert.lock")):
        if target.exists():
            return target
        print(f"Converting {label} for llama.cpp. This happens once, and may take minutes.", file=sys.stderr)
        for abandoned in target.parent.glob(".stepwell-*"):  # A killed conversion leaves gigabytes.
            shutil.rmtree(abandoned)
        with atomic_path(target) as draft:
            wide = draft.with_name("wide.tmp")
            write_gguf(folder, wide)
            kind = kind or ("Q8_0" if wide.stat().st_size < _SMALL_BYTES else "Q4_K_S")
            quantise(wide, draft, kind, threads())
            with draft.open("r+b") as stream:
                os.fsync(stream.fileno())
    return target
