"""The fast engine: llama.cpp, through the C interface of llama-cpp-python."""

import ctypes
import logging
import os
import platform
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.models.local.engine import Logits

QUANTISATIONS = ("Q4_0", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "F16")
_ABORTED = 2

_log = logging.getLogger(__name__)
_recent: deque[str] = deque(maxlen=50)
_callbacks: list[object] = []  # C keeps only their addresses


@cache
def _library() -> Any:
    # OpenMP reads this as it loads. By default a thread spins for milliseconds at each of the hundreds of
    # barriers in a token, which on a busy machine takes the core from the thread that it waits for.
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        import llama_cpp
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]

    def record(_level: int, text: bytes, _data: object) -> None:
        _recent.append(line := text.decode(errors="replace").strip())
        _log.debug("%s", line)

    _callbacks.append(llama_cpp.llama_log_callback(record))
    llama_cpp.llama_log_set(_callbacks[0], None)
    llama_cpp.llama_backend_init()
    return llama_cpp


def _failure(action: str) -> RuntimeError:
    reasons = [line for line in _recent if any(word in line for word in ("error", "failed", "invalid"))]
    _recent.clear()
    return RuntimeError(f"llama.cpp could not {action}" + (f": {reasons[0]}" if reasons else ""))


def quantise(source: Path, target: Path, kind: str, threads: int) -> None:
    lib = _library()
    options = lib.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(lib, f"LLAMA_FTYPE_MOSTLY_{kind}"), threads
    if lib.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(options)):
        raise _failure("quantise it")


class LlamaEngine:
    """A model loaded in llama.cpp. It lives as long as the process, so it frees nothing."""

    batch = 256

    def __init__(self, file: Path, *, window: int, threads: int) -> None:
        lib = self._lib = _library()
        loading = lib.llama_model_default_params()
        # On x86, repacking speeds up only Q4_0. Without it, processes share the mapped file.
        loading.use_extra_bufts = platform.machine() not in ("x86_64", "AMD64") or "Q4_0" in file.name.upper()
        model = lib.llama_model_load_from_file(os.fsencode(file), loading)
        if not model:
            raise _failure(f"read {file}")
        self.window: int = min(window, lib.llama_model_n_ctx_train(model) or window)
        self.rewinds = not (lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        template = lib.llama_model_chat_template(model, None)
        self.template: str | None = template.decode() if template else None
        self._read_vocabulary(model)

        options = lib.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = self.window, self.batch, self.batch
        options.n_threads = options.n_threads_batch = threads
        if not lib.llama_supports_gpu_offload():
            options.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED  # slower on a CPU for short batches
        self._context = lib.llama_init_from_model(model, options)
        if not self._context:
            lib.llama_model_free(model)
            raise _failure(f"make room for {self.window} tokens")
        self._memory = lib.llama_get_memory(self._context)
        self._batch = lib.llama_batch_init(self.batch, 0, 1)

    def _read_vocabulary(self, model: object) -> None:
        lib = self._lib
        vocab = self._vocab = lib.llama_model_get_vocab(model)
        self._size = lib.llama_vocab_n_tokens(vocab)
        self._pieces: dict[int, bytes] = {}

        def text(token: int) -> str:
            return str(lib.llama_vocab_get_text(vocab, token).decode(errors="replace")) if token >= 0 else ""

        self.controls = {text(i): i for i in range(self._size) if lib.llama_vocab_is_control(vocab, i)}
        self.ends = frozenset(i for i in range(self._size) if lib.llama_vocab_is_eog(vocab, i))
        self.bos, self.eos = text(lib.llama_vocab_bos(vocab)), text(lib.llama_vocab_eos(vocab))

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (ctypes.c_int32 * (3 * len(data) + 8))()  # SentencePiece spells a space in three bytes
        count = self._lib.llama_tokenize(self._vocab, data, len(data), tokens, len(tokens), False, False)
        return tokens[:count]

    def decode(self, tokens: Sequence[int]) -> str:
        for token in set(tokens) - self._pieces.keys():
            buffer = ctypes.create_string_buffer(1024)
            size = self._lib.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, False)
            self._pieces[token] = buffer.raw[:size]
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")

    def feed(self, tokens: Sequence[int], start: int, cancelled: Callable[[], bool]) -> Logits | None:
        assert len(tokens) <= self.batch
        lib, batch = self._lib, self._batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.logits[i] = token, start + i, i == len(tokens) - 1
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        # The callback takes the GIL after every operation, which one token is too quick to be worth.
        abort = lib.ggml_abort_callback(lambda _: cancelled()) if len(tokens) > 1 else lib.ggml_abort_callback()
        lib.llama_set_abort_callback(self._context, abort, None)
        status = lib.llama_decode(self._context, batch)
        lib.llama_set_abort_callback(self._context, lib.ggml_abort_callback(), None)
        if status == _ABORTED:
            return None
        if status:
            raise _failure("run the model")
        return np.ctypeslib.as_array(lib.llama_get_logits_ith(self._context, -1), (self._size,)).copy()

    def truncate(self, length: int) -> None:
        if not self._lib.llama_memory_seq_rm(self._memory, 0, length, -1):
            raise _failure("shorten its cache")

    def save(self) -> object:
        state = (ctypes.c_uint8 * self._lib.llama_state_seq_get_size(self._context, 0))()
        self._lib.llama_state_seq_get_data(self._context, state, len(state), 0)
        return state

    def restore(self, state: Any) -> None:
        if not self._lib.llama_state_seq_set_data(self._context, state, len(state), 0):
            raise _failure("restore its cache")
