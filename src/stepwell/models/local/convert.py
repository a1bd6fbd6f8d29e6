"""Rewrite a safetensors model of the Llama family as GGUF, one tensor at a time and without torch."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from stepwell.models.local.model_source import chat_template, end_tokens, read_json

_ARCHITECTURES = {
    "LlamaForCausalLM": "LLAMA",
    "SmolLM3ForCausalLM": "SMOLLM3",
    "Qwen2ForCausalLM": "QWEN2",
    "Qwen3ForCausalLM": "QWEN3",
}
# llama.cpp rotates neighbouring dimensions in these, where transformers rotates the two halves of a head.
_INTERLEAVED = ("LLAMA", "SMOLLM3")

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF cannot describe how text is split before merging; it can only name a way that llama.cpp knows.
_SPLITTERS = {
    (_WORDS % r"\p{N}{1,3}", "ByteLevel"): "llama-bpe",
    (_WORDS % r"\p{N}", "ByteLevel"): "qwen2",
    ("Digits", "ByteLevel"): "smollm",
}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class _Tensor(NamedTuple):
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def floats(self) -> NDArray[np.float32]:
        flat = np.fromfile(self.file, _DTYPES[self.dtype], math.prod(self.shape), offset=self.offset)
        if self.dtype == "BF16":
            flat = np.left_shift(flat, 16, dtype=np.uint32).view(np.float32)
        return flat.astype(np.float32, copy=False).reshape(self.shape)


def convertible(folder: Path) -> bool:
    """Whether llama.cpp would compute what this folder's settings describe. Needs no weights."""
    config = read_json(folder / "config.json")
    architecture = _architecture(config)
    scaling = _rope(config)["rope_type"]
    return (
        architecture is not None
        and (scaling == "default" or (scaling, architecture) == ("llama3", "LLAMA"))
        and config.get("hidden_act", "silu") == "silu"
        and config.get("no_rope_layer_interval", 4) == 4
        and not config.get("use_sliding_window")
        and not config.get("quantization_config")
        and _splitter(read_json(folder / "tokenizer.json")) is not None
    )


def write_gguf(folder: Path, target: Path) -> None:
    """Write a convertible model with 16-bit matrices."""
    config = read_json(folder / "config.json")
    architecture = gguf.MODEL_ARCH[_architecture(config)]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"])

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {}
    for name, tensor in _tensors(folder).items():
        if name.endswith(".inv_freq") or (name == "lm_head.weight" and config.get("tie_word_embeddings")):
            continue
        if (known := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise ValueError(f"the tensor {name} has no place in GGUF")
        tensors[known] = tensor
    for name, tensor in tensors.items():
        dtype = _stored_type(tensor)
        writer.add_tensor_info(name, tensor.shape, dtype, math.prod(tensor.shape) * dtype.itemsize)
    if (factors := _rope_factors(config)) is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)

    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            values = tensor.floats().astype(_stored_type(tensor))
            if architecture.name in _INTERLEAVED and (".attn_q." in name or ".attn_k." in name):
                halves = values.reshape(-1, 2, _head_size(config) // 2, *values.shape[1:])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            writer.write_tensor_data(values)
        if factors is not None:
            writer.write_tensor_data(factors)
    finally:
        writer.close()


def _architecture(config: dict[str, Any]) -> str | None:
    return _ARCHITECTURES.get((config.get("architectures") or [""])[0])


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _stored_type(tensor: _Tensor) -> np.dtype[Any]:
    return np.dtype(np.float32 if len(tensor.shape) == 1 else np.float16)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {
        "rope_theta": config.get("rope_theta", 10_000),
        "rope_type": given.get("type", "default"),
        **given,
    }


def _rope_factors(config: dict[str, Any]) -> NDArray[np.float32] | None:
    """By how much Llama 3 slows each rotation: not at all for short waves, by `factor` for long ones."""
    rope, size = _rope(config), _head_size(config)
    if rope["rope_type"] != "llama3":
        return None
    waves = 2 * np.pi * float(rope["rope_theta"]) ** (np.arange(0, size, 2) / size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((rope["original_max_position_embeddings"] / waves - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)


def _tensors(folder: Path) -> dict[str, _Tensor]:
    found = {}
    for file in sorted(folder.glob("model*.safetensors")):
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            if size > file.stat().st_size:
                raise ValueError(f"{file} is not a safetensors file")
            header = json.loads(stream.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start = 8 + size + entry["data_offsets"][0]
            found[name] = _Tensor(file, start, entry["dtype"], tuple(entry["shape"]))
    return found


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(float(_rope(config)["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    return _SPLITTERS.get(tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps))


def _add_vocabulary(writer: Any, folder: Path, size: int) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    texts, kinds = [f"[PAD{i}]" for i in range(size)], [gguf.TokenType.UNUSED] * size
    for text, i in tokenizer["model"]["vocab"].items():
        texts[i], kinds[i] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        texts[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitter(tokenizer))
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_add_bos_token(False)  # a chat template that wants one writes it
    if (first := read_json(folder / "config.json").get("bos_token_id")) is not None:
        writer.add_bos_token_id(first)
    slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(slots, end_tokens(folder), strict=False):
        add(token)
    if template := chat_template(folder):
        writer.add_chat_template(template)
