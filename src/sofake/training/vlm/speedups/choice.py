"""Choosing between our trainers and TRL's own."""

import logging
from importlib.metadata import version
from typing import Any

import trl
from datasets import Dataset

from sofake.training.vlm.curriculum import PRIORITY

logger = logging.getLogger(__name__)

TESTED_VERSIONS = {"trl": ("1.20.0",), "transformers": ("5.27.1",), "peft": ("0.22.0",)}
"""To allow another release, add it here and to constraints.txt, and run tests/training/vlm on it."""


def choose_trainer(stage: str, view: Any) -> Any:
    """The class that trains this stage on this view. Where that is less than the recipe asks for, a notice says so."""
    wants_dynamic_sampling = stage == "grpo" and PRIORITY in (view.column_names or ())
    untested = [name for name, tested in TESTED_VERSIONS.items() if version(name) not in tested]
    if untested:
        logger.warning(
            "Training with stock TRL, which is slower, because the speed-ups have not been tested on %s. "
            "For them, run: pip install %s",
            " and ".join(f"{name} {version(name)}" for name in untested),
            " ".join(f"{name}=={TESTED_VERSIONS[name][-1]}" for name in untested),
        )
        if wants_dynamic_sampling:
            _warn_of_no_dynamic_sampling("it is one of the speed-ups")
        return trl.GRPOTrainer if stage == "grpo" else trl.SFTTrainer

    # On another version even these imports may fail.
    from sofake.training.vlm.speedups.dynamic_sampling import DynamicSamplingTrainer
    from sofake.training.vlm.speedups.trainers import FastGRPOTrainer, FastSFTTrainer

    if wants_dynamic_sampling:
        if isinstance(view, Dataset):
            return DynamicSamplingTrainer
        _warn_of_no_dynamic_sampling("rows cannot be drawn from a stream")
    return FastGRPOTrainer if stage == "grpo" else FastSFTTrainer


def _warn_of_no_dynamic_sampling(reason: str) -> None:
    logger.warning(
        "Dynamic sampling (`focus: true`) is off, because %s. That changes what is trained: every row is as likely "
        "as any other, and groups with equal rewards are not replaced.",
        reason,
    )
