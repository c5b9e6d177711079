"""Running a prompt through the text tower once for all the completions that share it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


@contextlib.contextmanager
def shared_prompts(tower: Any, own_tokens: int) -> Iterator[None]:
    """Within this block, all but the last `own_tokens` of each row are computed once for each distinct prefix.

    So are the tokens after that, for as long as the rows of every prefix still agree. The prefix's keys, values and
    hidden states are then handed to every row that shares it. They stay in the autograd graph, so gradients are those
    of the plain computation.
    """
    prefix_states: Tensor | None = None

    def before(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal prefix_states
        prefix_states = None
        embeds, mask, cache = kwargs["inputs_embeds"], kwargs.get("attention_mask"), kwargs.get("cache")
        length = embeds.shape[1] - own_tokens
        plain_mask = mask is None or (isinstance(mask, Tensor) and mask.ndim == 2)
        if length < 1 or not plain_mask or (cache is not None and cache.get_seq_length() > 0):
            return None  # a later step of generation
        positions = kwargs.get("position_ids")
        if positions is not None:
            positions = positions.expand(*positions.shape[:-2], len(embeds), -1)
        rows = [embeds, mask, None if positions is None else positions.movedim(-2, 0).transpose(1, -1)]
        given = [tensor for tensor in rows if tensor is not None]
        firsts, owners = _distinct([tensor[:, :length] for tensor in given])
        if len(firsts) == len(embeds):
            return None
        length = _agreed_length(given, [firsts[owner] for owner in owners])
        cache = DynamicCache(config=module.config) if cache is None else cache
        prefix = module.forward(
            inputs_embeds=embeds[firsts, :length],
            attention_mask=None if mask is None else mask[firsts, :length],
            position_ids=None if positions is None else positions[..., firsts, :length],
            cache=cache,
            use_cache=True,
        )
        cache.reorder_cache(torch.tensor(owners, device=embeds.device))
        prefix_states = prefix.last_hidden_state[owners]
        rest = {
            "inputs_embeds": embeds[:, length:],
            "position_ids": None if positions is None else positions[..., length:],
        }
        return args, kwargs | rest | {"cache": cache, "use_cache": True}

    def after(module: Any, args: tuple[Any, ...], output: Any) -> None:
        if prefix_states is not None:
            output.last_hidden_state = torch.cat([prefix_states, output.last_hidden_state], 1)

    with tower.register_forward_pre_hook(before, with_kwargs=True), tower.register_forward_hook(after):
        yield


def _agreed_length(tensors: list[Tensor], leaders: list[int]) -> int:
    """The number of positions in which every row equals its leader. The last position is always the row's own."""
    differences = [(tensor != tensor[leaders]).transpose(0, 1).flatten(1).any(1) for tensor in tensors]
    differs = torch.stack(differences).any(0)
    differs[-1] = True
    return int(differs.int().argmax())


def _distinct(tensors: list[Tensor]) -> tuple[list[int], list[int]]:
    """The first row of each kind, and for every row the number of its kind."""
    firsts: list[int] = []
    owners = []
    for row in range(len(tensors[0])):
        same = (kind for kind, first in enumerate(firsts) if all(torch.equal(t[row], t[first]) for t in tensors))
        owners.append(next(same, len(firsts)))
        if owners[-1] == len(firsts):
            firsts.append(row)
    return firsts, owners
