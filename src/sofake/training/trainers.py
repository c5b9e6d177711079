"""TRL's trainers, with the repeated work done once. The losses are TRL's own."""

import contextlib
import logging
from typing import Any

from trl import GRPOTrainer, SFTTrainer

from sofake.models.families import FAMILIES
from sofake.training.completion_head import skip_prompts_in_head
from sofake.training.prompt_sharing import shared_prompts
from sofake.training.vision_cache import VisionCache

logger = logging.getLogger(__name__)


class FastSFTTrainer(SFTTrainer):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vision_cache = _take_shortcuts(self)


class FastGRPOTrainer(GRPOTrainer):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vision_cache = _take_shortcuts(self)
        if self.ref_model is not None and self.vision_cache:
            VisionCache(_core(self.accelerator.unwrap_model(self.ref_model)))
        obstacle = _sharing_obstacle(self)
        if obstacle:
            logger.warning("Each completion runs its own prompt, as in stock TRL, because %s.", obstacle)
        self.shares_prompts = obstacle is None

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
        with self._sharing(self.model, own_tokens=1):
            generated = super()._generate_single_turn(*args, **kwargs)
        due = self.state.global_step % max(self.state.logging_steps, 1) == 0
        if due and self.args.log_completions and self.is_world_process_zero():
            logger.info("Sample: %r", self.processing_class.decode(generated[0][0], skip_special_tokens=True))
        return generated

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, *args: Any, **kwargs: Any
    ) -> Any:
        with self._sharing(model, own_tokens=logits_to_keep + 1):  # the prompt's last token predicts the first
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, *args, **kwargs
            )

    def _sharing(self, model: Any, own_tokens: int) -> contextlib.AbstractContextManager[None]:
        if not self.shares_prompts:
            return contextlib.nullcontext()
        core = _core(self.accelerator.unwrap_model(model))
        return shared_prompts(getattr(core, FAMILIES[core.config.model_type].text_tower), own_tokens)


def _core(model: Any) -> Any:
    """The module that holds the towers, beneath any adapter and the language-model head."""
    return (model.get_base_model() if hasattr(model, "get_base_model") else model).base_model


def _obstacle(trainer: Any) -> str | None:
    if (kind := trainer.model.config.model_type) not in FAMILIES:
        return f"sofake has no adapter for the family '{kind}'"
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return "FSDP and DeepSpeed need every process to run the same modules"
    return None


def _take_shortcuts(trainer: Any) -> VisionCache | None:
    """Those that SFT and GRPO share, where they apply."""
    model, obstacle = trainer.model, _obstacle(trainer)
    if obstacle is None:
        skip_prompts_in_head(model, _core(model))
        towers = (getattr(_core(model), name) for name in FAMILIES[model.config.model_type].vision_modules)
        if not any(parameter.requires_grad for tower in towers for parameter in tower.parameters()):
            return VisionCache(_core(model))
        obstacle = "the vision tower is being trained"
    logger.warning("Images are encoded on every pass, as in stock TRL, because %s.", obstacle)
    return None


def _sharing_obstacle(trainer: Any) -> str | None:
    if obstacle := _obstacle(trainer):
        return obstacle
    if not FAMILIES[trainer.model.config.model_type].shares_prompts:
        return "this family feeds image features into its text layers"
    if trainer.args.activation_checkpointing:
        return "activation checkpointing turns off the key-value cache"
    return None
