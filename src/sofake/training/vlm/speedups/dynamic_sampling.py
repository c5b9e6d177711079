"""GRPO that trains on groups with unequal rewards. One whose rewards are all equal has no advantage to learn from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from trl import GRPOTrainer, prepare_multimodal_messages

from sofake.training.vlm.curriculum import PRIORITY, Curriculum

_ROUNDS = 5
_ENOUGH = 0.75  # with this share of useful groups, another round costs more than it adds
_EQUAL = 1e-6

Rows = list[dict[str, Any]]


@dataclass
class _Rollouts:
    """One round. `unequal` has an entry for each group of all processes; the rest, for each completion of this one."""

    unequal: list[bool]
    rows: Rows
    generated: tuple[Any, ...]
    """TRL's lists of token ids, log-probabilities and sampling masks. The last two may be None."""


class ResamplingGRPOTrainer(GRPOTrainer):  # type: ignore[misc]
    """Draws its rows from a `Curriculum`, and draws again in place of groups whose rewards are all equal.

    The completions that it keeps are handed to TRL as if just generated, so advantages, loss and logs are TRL's own.
    A group that is skipped costs its generation, and neither a reference pass nor a gradient.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        focused = PRIORITY in (self.train_dataset.column_names or ()) and hasattr(self.train_dataset, "__len__")
        self.curriculum = Curriculum(self.train_dataset[PRIORITY][:], self.args.seed) if focused else None
        self._kept: _Rollouts | None = None

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        """Generate completions, with the arguments of TRL's `_generate_single_turn`."""
        return super()._generate_single_turn(*args, **kwargs)

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
        kept, self._kept = self._kept, None
        return kept.generated if kept else self.sample(*args, **kwargs)

    def _generate_and_score_completions(self, inputs: Rows) -> Any:
        if self.curriculum and self.model.training:
            self._kept = self._useful_rollouts(self.curriculum, len(inputs))
            inputs = self._kept.rows
        return super()._generate_and_score_completions(inputs)

    def _useful_rollouts(self, curriculum: Curriculum, count: int) -> _Rollouts:
        """Every process samples in every round, since generating and scoring may wait for all of them."""
        first = self.accelerator.process_index * count
        group_of = [(first + place) // self.num_generations for place in range(count)]
        kept = self._round(curriculum, group_of, 0)
        sampled = list(kept.unequal)
        for number in range(1, _ROUNDS):
            if sum(kept.unequal) >= _ENOUGH * len(kept.unequal):
                break
            fresh = self._round(curriculum, group_of, number)
            _replace_equal_groups(kept, fresh, group_of)
            sampled += fresh.unequal
            curriculum.skipped += len(fresh.unequal)
        self._metrics["train"]["skipped_groups"] = [curriculum.skipped]
        self._metrics["train"]["frac_sampled_zero_std"].append(1 - sum(sampled) / len(sampled))
        return kept

    def _round(self, curriculum: Curriculum, group_of: list[int], number: int) -> _Rollouts:
        groups = len(group_of) * self.accelerator.num_processes // self.num_generations
        drawn = curriculum.draw(groups, self._step, number)
        loaded = {group: self.train_dataset[drawn[group]] for group in set(group_of)}
        rows = [dict(loaded[group]) for group in group_of]
        prompts = [prepare_multimodal_messages(row["prompt"], images=[row["image"]]) for row in rows]
        generated = self.sample(*self._tokenize_prompts(prompts), self.num_generations)
        texts = self.processing_class.batch_decode(generated[0], skip_special_tokens=True)
        completions = [[{"role": "assistant", "content": text}] for text in texts]
        each = self._calculate_rewards(rows, prompts, completions, generated[0])
        # The groups that are kept are scored again, and fill the table of completions then. The figures that rewards
        # log stay: those groups are mostly edits, so their shares of each class alone would look like a collapse.
        self._pending_extra_logs.clear()
        rewards = (each * self.reward_weights.to(each.device)).nansum(1).view(groups, -1)
        unequal = torch.gt(rewards.amax(1) - rewards.amin(1), _EQUAL).tolist()
        curriculum.note(drawn, unequal)
        return _Rollouts(unequal, rows, generated)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.curriculum and self.args.should_save:  # first, since the trainer's state marks a checkpoint as whole
            folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            self.curriculum.save(folder)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if self.curriculum and checkpoint:
            self.curriculum.restore(Path(checkpoint))


def _replace_equal_groups(kept: _Rollouts, fresh: _Rollouts, group_of: list[int]) -> None:
    """A group keeps its place in the batch, so nothing moves between processes."""
    for place, group in enumerate(group_of):
        if not kept.unequal[group]:
            for ours, theirs in zip((kept.rows, *kept.generated), (fresh.rows, *fresh.generated), strict=True):
                if ours is not None:
                    ours[place] = theirs[place]
    kept.unequal = [old or new for old, new in zip(kept.unequal, fresh.unequal, strict=True)]
