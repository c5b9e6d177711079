"""Warnings for the ways in which GRPO fails quietly."""

import collections
import logging
from typing import Any

from transformers import TrainerCallback

from sofake.core.labels import LABELS

logger = logging.getLogger(__name__)

_WINDOW = 10
_ALARMS = {
    **{
        f"predicted/{label}": (
            0.95,
            f"The policy has collapsed to '{label}'. Balance the view, raise beta, or train SFT longer.",
        )
        for label in LABELS
    },
    "predicted/unparsed": (0.5, "Most answers cannot be read. Train SFT longer, or lower the temperature."),
    "frac_reward_zero_std": (
        0.8,
        "Most groups have no reward variance, so they teach nothing. Raise the temperature or num_generations.",
    ),
    "completions/clipped_ratio": (0.2, "Completions are being cut off. Raise max_completion_length."),
}


class HealthMonitor(TrainerCallback):  # type: ignore[misc]
    """Warns, once for each, when a logged figure's mean over the last ten logs passes its limit."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._recent = {name: collections.deque[float](maxlen=_WINDOW) for name in _ALARMS}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for logs in state.log_history:  # from before a resume
            self.on_log(args, state, control, logs)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        for name in _ALARMS.keys() & logs.keys():
            recent, (limit, warning) = self._recent[name], _ALARMS[name]
            recent.append(logs[name])
            enough = len(recent) >= min(_WINDOW, state.max_steps)
            if enough and sum(recent) / len(recent) >= limit and warning not in self.warnings:
                self.warnings.append(warning)
                logger.warning(warning)
