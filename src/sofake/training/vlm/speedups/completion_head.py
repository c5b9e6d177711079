"""Keeping prompt tokens out of the language-model head.

Without Triton, TRL's fused head projects every position onto the vocabulary and masks the prompt afterwards. That is
over a third of a small model's step on a CPU.
"""

from typing import Any

_IGNORED = -100
_PER_POSITION = {"shift_labels", "support_ids", "score_ids"}


def skip_prompts_in_head(model: Any, core: Any) -> None:
    """From now on, cut the labels and the last hidden states of `model` alike, just before the first scored token."""
    start = 0

    def cut_labels(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal start
        labels = kwargs.get("labels")
        if labels is None or not kwargs.get("fused_lm_head") or _PER_POSITION & set(kwargs):
            return None
        start = max(int((labels != _IGNORED).any(0).int().argmax()) - 1, 0)
        return args, kwargs | {"labels": labels[:, start:]}

    def cut_states(module: Any, args: tuple[Any, ...], output: Any) -> None:
        nonlocal start
        output.last_hidden_state, start = output.last_hidden_state[:, start:], 0

    model.register_forward_pre_hook(cut_labels, with_kwargs=True)
    core.register_forward_hook(cut_states)
