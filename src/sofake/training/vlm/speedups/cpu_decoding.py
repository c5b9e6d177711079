"""Decoding one token with a Llama text tower on a CPU, in as few operations as it takes.

At a batch of eight, a small model spends more time between its matrix products than in them: in LoRA's extra layers,
in small tensor operations and in Python, none of which more cores speed up. Here the adapters are folded into a copy
of the weights, and projections of the same input become one. Sampling and stopping stay with `generate`.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache
from transformers.modeling_outputs import BaseModelOutputWithPast

_BLOCK = 16
_SPARE_POSITIONS = 64
_MOST_PARAMETERS = 2_000_000_000  # the copy of the weights is then 8 GB


@dataclass(frozen=True)
class _Layer:
    """A decoder layer's weights, with each projection as `_fold` lays it out."""

    attention_norm: Tensor
    query_key_value: Tensor
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


def can_decode(tower: Any, head: Any) -> bool:
    """Whether `CpuDecoder` repeats the arithmetic of this tower and language-model head."""
    config = tower.config
    if config.model_type != "llama" or config.hidden_act != "silu" or config.attention_dropout:
        return False
    if (tower.device.type, tower.dtype) != ("cpu", torch.float32) or tower.num_parameters() > _MOST_PARAMETERS:
        return False
    if any("forward" in vars(module) for module in (*tower.modules(), head)):  # something else has hooked it
        return False
    projections = [module for name, module in tower.named_modules() if name.endswith("_proj")]
    return all(map(_is_plain, [*projections, head]))


class CpuDecoder:
    """Stands in for a tower and its language-model head while they generate. It keeps a copy of their weights."""

    def __init__(self, tower: Any, head: Any) -> None:
        self._tower, self._head = tower, head
        self._layers: list[_Layer] = []
        self._head_blocks: Tensor | None = None

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        """Within this block, single tokens take the short way. Prompts go through the tower itself."""
        self._fold_adapters()
        forward = self._tower.forward

        def decode(**inputs: Any) -> Any:
            cache, mask = inputs.get("cache"), inputs.get("attention_mask")
            begun = isinstance(cache, DynamicCache) and cache.get_seq_length() > 0
            if not begun or inputs["inputs_embeds"].shape[1] > 1 or (mask is not None and mask.ndim != 2):
                return forward(**inputs)
            with torch.autocast("cpu", enabled=False):
                state = self._step(inputs["inputs_embeds"].float(), mask, inputs.get("position_ids"), cache)
            return BaseModelOutputWithPast(last_hidden_state=state, cache=cache)

        def logits(states: Tensor) -> Tensor:
            assert self._head_blocks is not None
            with torch.autocast("cpu", enabled=False):
                return _project(states.flatten(0, 1).float(), self._head_blocks).view(*states.shape[:2], -1)

        self._tower.forward, self._head.forward = decode, logits
        try:
            yield
        finally:
            del self._tower.forward, self._head.forward

    @torch.no_grad()
    def _fold_adapters(self) -> None:
        self._layers = []  # let go of the old copy first
        for layer in self._tower.layers:
            attention, mlp = layer.self_attn, layer.mlp
            self._layers.append(
                _Layer(
                    attention_norm=layer.input_layernorm.weight,
                    query_key_value=_fold(attention.q_proj, attention.k_proj, attention.v_proj),
                    attention_out=_fold(attention.o_proj),
                    mlp_norm=layer.post_attention_layernorm.weight,
                    gate_up=_fold(mlp.gate_proj, mlp.up_proj),
                    down=_fold(mlp.down_proj),
                )
            )
        self._head_blocks = _fold(self._head)

    def _step(self, embeds: Tensor, mask: Tensor | None, positions: Tensor | None, cache: Any) -> Tensor:
        config = self._tower.config
        rows, heads, key_heads = len(embeds), config.num_attention_heads, config.num_key_value_heads
        if positions is None:
            positions = torch.tensor([[cache.get_seq_length()]])
        cos, sin = self._tower.rotary_emb(embeds, position_ids=positions)
        half = cos.shape[-1] // 2
        signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        visible = None if mask is None or mask.all() else mask.bool()[:, None, None]
        state = embeds[:, 0]
        for layer, cached in zip(self._layers, cache.layers, strict=True):
            normed = functional.rms_norm(state, state.shape[1:], layer.attention_norm, config.rms_norm_eps)
            projected = _project(normed, layer.query_key_value).view(rows, heads + 2 * key_heads, -1)
            rotated, value = projected.split([heads + key_heads, key_heads], 1)
            query, key = torch.addcmul(rotated * cos, rotated.roll(half, -1), signed_sin).split([heads, key_heads], 1)
            # The cache's own `update` would copy all the earlier positions each time.
            cached.keys, cached.values = _appended(cached.keys, key), _appended(cached.values, value)
            # The query heads that share a key head stand as its positions, so keys need not be repeated.
            grouped = query.reshape(rows, key_heads, heads // key_heads, -1)
            attended = functional.scaled_dot_product_attention(grouped, cached.keys, cached.values, visible)
            state = state + _project(attended.reshape(rows, -1), layer.attention_out)
            normed = functional.rms_norm(state, state.shape[1:], layer.mlp_norm, config.rms_norm_eps)
            gate, up = _project(normed, layer.gate_up).chunk(2, -1)
            state = state + _project(functional.silu(gate) * up, layer.down)
        final: Tensor = self._tower.norm(state[:, None])
        return final


def _appended(past: Tensor, new: Tensor) -> Tensor:
    """A view of a buffer with room to spare. `past` is rows by heads by positions by width."""
    rows, heads, length, width = past.shape
    buffer = getattr(past, "buffer", None)
    if buffer is None or buffer.shape[2] == length:
        buffer = new.new_empty(rows, heads, length + _SPARE_POSITIONS, width)
        buffer[:, :, :length] = past
    buffer[:, :, length] = new
    longer: Tensor = buffer[:, :, : length + 1]
    longer.buffer = buffer  # type: ignore[attr-defined]
    return longer


def _is_plain(module: Any) -> bool:
    """A linear layer with no bias, under at most LoRA with no dropout and no variant such as DoRA."""
    if type(module) is LoraLinear:
        if module.lora_variant or any(module.lora_bias.values()):
            return False
        if not all(isinstance(dropout, nn.Identity) for dropout in module.lora_dropout.values()):
            return False
        module = module.base_layer
    return type(module) is nn.Linear and module.bias is None


def _fold(*modules: Any) -> Tensor:
    """The modules' weights side by side with their adapters added, as blocks of inputs by a few outputs.

    A block fits the fastest cache, so the library need not repack it for a product with only a few rows.
    """
    folded = torch.cat([module.weight for module in modules])
    for module, part in zip(modules, folded.split([module.out_features for module in modules]), strict=True):
        for name in getattr(module, "active_adapters", ()):
            if name in module.lora_A:
                part.addmm_(module.lora_B[name].weight, module.lora_A[name].weight, alpha=module.scaling[name])
    return folded.view(-1, math.gcd(len(folded), _BLOCK), folded.shape[1]).transpose(1, 2).contiguous()


def _project(rows: Tensor, blocks: Tensor) -> Tensor:
    return torch.bmm(rows.expand(len(blocks), -1, -1), blocks).transpose(0, 1).reshape(len(rows), -1)
