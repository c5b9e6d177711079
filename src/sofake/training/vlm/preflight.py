"""Refusing a run of SFT or GRPO that cannot give what it would claim, before it starts or replaces anything."""

import math
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError
from sofake.core.files import MARKER
from sofake.storage.models import AdapterRecord, Policy, PolicyRecord
from sofake.training.vlm.lengths import check_completions_fit, check_sequences_fit


def check_settings(training: Any, model: Any) -> None:
    """Refuse the values in TRL's two configs with which no weight would move."""
    positive = {"learning_rate": training.learning_rate}
    if training.max_steps < 0:
        positive["num_train_epochs"] = training.num_train_epochs
    else:
        positive["max_steps"] = training.max_steps
    if model.use_peft:
        positive |= {"lora_r": model.lora_r, "lora_alpha": model.lora_alpha}
    for key, value in positive.items():
        if not 0 < value < math.inf:
            raise SofakeError(f"`{key}: {value}` would train nothing. Give it a value above 0.")
    if training.max_steps == 1 and training.get_warmup_steps(1):
        raise SofakeError("The only step would train nothing, as a warm-up starts at 0. Set `warmup_steps: 0`.")
    reward_weights = getattr(training, "reward_weights", None)
    if reward_weights and not any(reward_weights):
        raise SofakeError("With `reward_weights` of 0, every completion earns the same. Give a reward some weight.")


def check_lengths(training: Any, view: Any, base: Path) -> None:
    """Refuse a limit on tokens that would cut the view's answers."""
    from transformers import AutoProcessor

    from sofake.models.loading import pretrained

    for key, check in (("max_length", check_sequences_fit), ("max_completion_length", check_completions_fit)):
        if (limit := getattr(training, key, None)) is not None:
            check(view, pretrained(AutoProcessor, base), limit)


def check_same_prompt(model: Policy, view: Policy) -> None:
    """A model is always asked in the way that it records, so every view that trains it must ask in that way."""
    for key in ("image_size", "box_frame", "question", "guided", "notes"):
        if getattr(model, key) != getattr(view, key):
            raise SofakeError(
                f"The view's `{key}` is {getattr(view, key)}, and the model's is {getattr(model, key)}. "
                "Prepare both with the same `model`, `image_size`, `evidence` and `notes`."
            )


def check_named_checkpoint(checkpoint: Path, parent: PolicyRecord, cleared: Path | None) -> None:
    """Refuse a `resume_from_checkpoint` that is of another model, or in the folder that is about to be `cleared`."""
    run = checkpoint.resolve().parent
    if not (checkpoint / "trainer_state.json").exists():
        raise SofakeError(f"`resume_from_checkpoint` names {checkpoint}, which is no checkpoint. Check the path.")
    if (run / MARKER).exists() and AdapterRecord.read(run).base != parent.fingerprint:
        raise SofakeError(
            f"{checkpoint} was trained from another base or on other rows. Leave out `resume_from_checkpoint`."
        )
    if cleared and run == cleared.resolve():
        raise SofakeError(f"Training anew in {cleared} would delete {checkpoint.name}. Choose another output_dir.")
