"""SmolLM3 in 8 bits on a CPU, for many sequences at once. One sequence alone waits on memory for most of its time.

Run this file to compare its predictions with those of the published weights in transformers.
"""

import ctypes
import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

WINDOW = 8192
ROUND = 64
"""The tokens in one pass, at which the matrix kernels are fastest."""


@cache
def _kernels() -> ctypes.CDLL:
    source = Path(__file__).with_name("dabench_kernels.c")
    flags = ["-O3", "-march=native", "-mprefer-vector-width=512", "-ffast-math", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["gcc", *flags, source, "-o", f"{folder}/kernels.so", "-lm"], check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


def _addresses(*tensors: Tensor | None) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors]


def _in_8_bits(x: Tensor, norm: Tensor | None = None, gating: Tensor | None = None) -> tuple[Tensor, Tensor]:
    rows, width = len(x), x.shape[1] // (1 if gating is None else 2)
    whole, scales = torch.empty(rows, width, dtype=torch.uint8), torch.empty(rows, 1)
    _kernels().narrow_rows(rows, width, *_addresses(x, norm, gating, whole, scales))
    return whole, scales


class _Linear:
    def __init__(self, *parts: Tensor) -> None:
        pieces = [_in_8_bits(piece.float()) for part in parts for piece in part.split(256)]
        whole = torch.cat([piece for piece, _ in pieces]).sub_(128).view(torch.int8)
        scales = torch.cat([scales for _, scales in pieces]).flatten() / 128  # undoes the rotations' growth
        packed = torch.ops.onednn.qlinear_prepack(whole, [ROUND, whole.shape[1]])
        self._weights = packed, scales, torch.zeros(len(whole), dtype=torch.int64)

    def __call__(self, whole: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """The product, and the scales by which its rows are still to be multiplied."""
        plain = (None, 1.0, 0, torch.float32, "none", [], "")
        return torch.ops.onednn.qlinear_pointwise(whole, 1.0, 128, *self._weights, *plain), scales


@dataclass
class Memory:
    """The tokens of one sequence, and their keys and values by layer, group of heads, kind and position."""

    cache: Tensor
    tokens: list[int] = field(default_factory=list)

    def copy_start(self, other: "Memory", length: int) -> None:
        whole_blocks = length + -length % 32
        self.cache[..., :whole_blocks, :] = other.cache[..., :whole_blocks, :]
        self.tokens = other.tokens[:length]


class Network:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        if config["model_type"] != "smollm3":
            raise SystemExit("Only SmolLM3 can answer several questions at once; leave out --at-once.")
        tensors = {name: t for file in folder.glob("*.safetensors") for name, t in load_file(file).items()}

        def take(prefix: str, *names: str) -> list[Tensor]:
            return [tensors.pop(f"model.{prefix}{name}.weight") for name in names]

        self._groups = config["num_key_value_heads"]
        self._size = config["hidden_size"] // config["num_attention_heads"]
        self._embeddings, self._last_norm = take("", "embed_tokens")[0].clone(), take("", "norm")[0].float()
        self._head = _Linear(self._embeddings)
        self._layers = [
            (
                *[norm.float() for norm in take(f"layers.{i}.", "input_layernorm", "post_attention_layernorm")],
                _Linear(*take(f"layers.{i}.self_attn.", "q_proj", "k_proj", "v_proj")),
                _Linear(*take(f"layers.{i}.self_attn.", "o_proj")),
                _Linear(*take(f"layers.{i}.mlp.", "gate_proj", "up_proj")),
                _Linear(*take(f"layers.{i}.mlp.", "down_proj")),
                has_positions,
            )
            for i, has_positions in enumerate(config["no_rope_layers"])
        ]
        self._speeds = config["rope_theta"] ** -(torch.arange(0, self._size, 2) / self._size)

    def memory(self) -> Memory:
        return Memory(torch.empty(len(self._layers), self._groups, 2, WINDOW, self._size, dtype=torch.bfloat16))

    def read(self, work: Sequence[tuple[Memory, list[int], int]]) -> Tensor:
        """Append tokens to each memory. Return the logits after as many of its last tokens as each one asks for."""
        x = self._embeddings[[token for _, new, _ in work for token in new]].float()
        places = torch.tensor([len(memory.tokens) + i for memory, new, _ in work for i in range(len(new))])
        caches = torch.tensor([memory.cache.data_ptr() for memory, new, _ in work for _ in new])
        mixed = torch.empty_like(x)
        angles = (places[:, None] * self._speeds).repeat(1, 2)[:, None]
        cos, sin = angles.cos(), angles.sin()
        for layer, (first_norm, second_norm, qkv, out, gate_up, down, has_positions) in enumerate(self._layers):
            heads = torch.mul(*qkv(*_in_8_bits(x, first_norm))).view(len(x), -1, self._size)
            if has_positions:
                turned = heads[:, : -self._groups]
                left, right = turned.chunk(2, -1)
                turned.copy_(turned * cos + torch.cat((-right, left), -1) * sin)
            _kernels().attend(layer, len(x), *_addresses(caches, places, heads, mixed))
            x.addcmul_(*out(*_in_8_bits(mixed)))
            halves, scales = gate_up(*_in_8_bits(x, second_norm))
            x.addcmul_(*down(*_in_8_bits(halves, gating=scales)))
        rows, end = [], 0
        for memory, new, wanted in work:
            memory.tokens += new
            end += len(new)
            rows += range(end - wanted, end)
        return Tensor.mul_(*self._head(*_in_8_bits(x[rows], self._last_norm))) if rows else torch.empty(0, WINDOW)


if __name__ == "__main__":
    import transformers

    from stepwell.models.local.model_source import locate

    folder = locate("HuggingFaceTB/SmolLM3-3B").weights()
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(Path(__file__).read_text())[: 8 * ROUND]
    with torch.inference_mode():
        network = Network(folder)
        memory = network.memory()
        ours = torch.cat([network.read([(memory, tokens[i : i + ROUND], ROUND)]) for i in range(0, len(tokens), ROUND)])
        published = transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([tokens])).logits[0].float()
    same = (ours.argmax(1) == published.argmax(1)).float().mean()
    divergence = functional.kl_div(ours.log_softmax(1), published.softmax(1), reduction="batchmean")
    print(f"The likeliest token is the same at {same:.1%} of {len(tokens)} places; KL divergence {divergence:.4f}.")
