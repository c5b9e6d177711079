"""Scoring completions on a CPU with fewer passes over memory. The values and gradients are TRL's and PEFT's."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import functional
from trl.trainer.utils import FusedCausalLMOutput


@contextlib.contextmanager
def plain_head(model: Any, scored: int, temperature: float, with_entropy: bool) -> Iterator[None]:
    """Within this block, the last `scored` tokens' log-probabilities come from one softmax over their logits.

    TRL's fused head saves a GPU's memory. Without Triton it goes over the logits some thirty times, and computes them
    again for the gradient.
    """
    targets: Tensor | None = None

    def ask_for_logits(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal targets
        targets = kwargs["labels"][:, -scored:]
        rest = {name: value for name, value in kwargs.items() if name not in ("labels", "fused_lm_head")}
        return args, rest | {"logits_to_keep": scored + 1, "use_cache": False}

    def scale_states(module: Any, args: tuple[Tensor]) -> tuple[Tensor]:
        return (args[0][:, :-1] / temperature,)

    def score(module: Any, args: tuple[Any, ...], output: Any) -> Any:
        assert targets is not None
        every, counted = output.logits.float().log_softmax(-1), targets >= 0
        chosen = every.gather(-1, targets.clamp(min=0)[..., None])[..., 0]
        entropy = -(every.exp()[..., None, :] @ every[..., None])[..., 0, 0] * counted if with_entropy else None
        return FusedCausalLMOutput(log_probs=chosen * counted, entropy=entropy)

    with (
        model.register_forward_pre_hook(ask_for_logits, with_kwargs=True, prepend=True),
        model.get_output_embeddings().register_forward_pre_hook(scale_states),
        model.register_forward_hook(score),
    ):
        yield


@contextlib.contextmanager
def adapters_in_place(tower: Any) -> Iterator[None]:
    """Within this block, LoRA adds to a layer's output in place. The tower must be one that `can_decode` accepts."""
    layers = [module for module in tower.modules() if type(module) is LoraLinear and module.active_adapters]
    for layer in layers:
        layer.forward = functools.partial(_adapted, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _adapted(layer: Any, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    outputs = functional.linear(rows, layer.base_layer.weight)
    for name in () if layer.disable_adapters else layer.active_adapters:
        if name in layer.lora_A:
            narrow = functional.linear(rows, layer.lora_A[name].weight) * layer.scaling[name]
            outputs.addmm_(narrow, layer.lora_B[name].weight.T.to(outputs.dtype))
    return outputs.view(*inputs.shape[:-1], -1)
