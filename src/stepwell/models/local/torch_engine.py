"""The general engine: transformers. It installs from wheels and knows most architectures, but is slow."""

import copy
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from stepwell.models.local.engine import Logits
from stepwell.models.local.model_source import chat_template, end_tokens


def _placement() -> tuple[str, Any]:
    if torch.cuda.is_available():
        return "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
    if torch.backends.mps.is_available():
        return "mps", torch.float16
    # Emulated bfloat16 reads a prompt several times slower than float32.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "cpu", torch.bfloat16 if native else torch.float32


class TorchEngine:
    batch = 32  # a batch cannot be interrupted

    def __init__(self, folder: Path, *, window: int, threads: int) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        self._device, dtype = _placement()
        safe = {"trust_remote_code": False, "local_files_only": True}
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, **safe
        ).to(self._device)
        tokenizer = self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safe)
        self._cache: Any = None
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # by version

        self.window = window
        self.template = chat_template(folder)
        self.bos: str = tokenizer.bos_token or ""
        self.eos: str = tokenizer.eos_token or ""
        self.controls = {t.content: i for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        self.ends = frozenset({*end_tokens(folder), tokenizer.eos_token_id} - {None})
        layers = set(getattr(self._model.config, "layer_types", None) or ())
        stateful = getattr(self._model, "_is_stateful", False)
        self.rewinds = not stateful and layers <= {"full_attention", "sliding_attention"}

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def feed(self, tokens: Sequence[int], start: int, cancelled: Callable[[], bool]) -> Logits | None:
        if self._cache is None and self.rewinds:
            # The model's own cache would drop what leaves a sliding window, and could then not go back.
            self._cache = transformers.DynamicCache()
        with torch.inference_mode():
            ids = torch.tensor([list(tokens)], device=self._device)
            result = self._model(ids, use_cache=True, logits_to_keep=1, **{self._cache_name: self._cache})
        self._cache = getattr(result, self._cache_name)
        return np.asarray(result.logits[0, -1].float().cpu())

    def truncate(self, length: int) -> None:
        if length == 0:
            self._cache = None
        elif excess := self._cache.get_seq_length() - length:
            self._cache.crop(-excess)

    def save(self) -> object:
        return copy.deepcopy(self._cache)

    def restore(self, state: object) -> None:
        self._cache = copy.deepcopy(state)
