"""GRPO that trains on groups with unequal rewards. One whose rewards are all equal has no advantage to learn from."""

from dataclasses import dataclass
from typing import Any

import torch
from trl import prepare_multimodal_messages

from sofake.core.hashing import seeded
from sofake.training.vlm.curriculum import PRIORITY, draw_rows
from sofake.training.vlm.speedups.trainers import FastGRPOTrainer

_ROUNDS = 5
_ENOUGH = 0.75  # with this share of useful groups, another round costs more than it adds
_EQUAL = 1e-6


@dataclass
class _Rollouts:
    """One round. `unequal` has an entry for each group of all processes; the rest, for each completion of this one."""

    unequal: list[bool]
    rows: list[dict[str, Any]]
    generated: tuple[Any, ...]
    """TRL's lists of token ids, log-probabilities and sampling masks. The last two may be None."""


class DynamicSamplingTrainer(FastGRPOTrainer):
    """Draws its rows by their priority, and draws again in place of groups whose rewards are all equal.

    The completions that it keeps are handed to TRL as if just generated, so advantages, loss and logs are TRL's own.
    A group that is skipped costs its generation, and neither a reference pass nor a gradient.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._priorities = self.train_dataset[PRIORITY][:]
        self._kept: _Rollouts | None = None

    @property
    def sampling_state(self) -> Any:
        """The rows tried and the groups skipped. It lies in the trainer's state, so a checkpoint restores it."""
        return self.state.stateful_callbacks.setdefault("dynamic_sampling", {"tried": {}, "skipped": 0})

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
        kept, self._kept = self._kept, None
        return kept.generated if kept else super()._generate_single_turn(*args, **kwargs)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Any:
        if self.model.training:
            self._kept = self._useful_rollouts(len(inputs))
            inputs = self._kept.rows
        return super()._generate_and_score_completions(inputs)

    def _useful_rollouts(self, count: int) -> _Rollouts:
        """Every process samples in every round, since generating and scoring may wait for all of them."""
        first = self.accelerator.process_index * count
        group_of = [(first + place) // self.num_generations for place in range(count)]
        kept = self._round(group_of, 0)
        sampled = list(kept.unequal)
        for number in range(1, _ROUNDS):
            if sum(kept.unequal) >= _ENOUGH * len(kept.unequal):
                break
            fresh = self._round(group_of, number)
            _replace_equal_groups(kept, fresh, group_of)
            sampled += fresh.unequal
            self.sampling_state["skipped"] += len(fresh.unequal)
        self._metrics["train"]["skipped_groups"] = [self.sampling_state["skipped"]]
        self._metrics["train"]["frac_sampled_zero_std"].append(1 - sum(sampled) / len(sampled))
        return kept

    def _round(self, group_of: list[int], number: int) -> _Rollouts:
        groups = len(group_of) * self.accelerator.num_processes // self.num_generations
        tried = self.sampling_state["tried"]
        rng = seeded(self.args.seed, self._step, number)  # the same in every process
        drawn = draw_rows(self._priorities, tried, groups, rng)
        loaded = {group: self.train_dataset[drawn[group]] for group in set(group_of)}
        rows = [dict(loaded[group]) for group in group_of]
        prompts = [prepare_multimodal_messages(row["prompt"], images=[row["image"]]) for row in rows]
        generated = super()._generate_single_turn(*self._tokenize_prompts(prompts), self.num_generations)
        texts = self.processing_class.batch_decode(generated[0], skip_special_tokens=True)
        completions = [[{"role": "assistant", "content": text}] for text in texts]
        by_function = self._calculate_rewards(rows, prompts, completions, generated[0])
        # The groups that are kept are scored again, and fill the table of completions then. The figures that rewards
        # log stay: those groups are mostly edits, so their shares of each class alone would look like a collapse.
        self._pending_extra_logs.clear()
        rewards = (by_function * self.reward_weights.to(by_function.device)).nansum(1).view(groups, -1)
        unequal = torch.gt(rewards.amax(1) - rewards.amin(1), _EQUAL).tolist()
        tried.update(zip(map(str, drawn), unequal, strict=True))
        return _Rollouts(unequal, rows, generated)


def _replace_equal_groups(kept: _Rollouts, fresh: _Rollouts, group_of: list[int]) -> None:
    """A group keeps its place in the batch, so nothing moves between processes."""
    for place, group in enumerate(group_of):
        if not kept.unequal[group]:
            for ours, theirs in zip((kept.rows, *kept.generated), (fresh.rows, *fresh.generated), strict=True):
                if ours is not None:
                    ours[place] = theirs[place]
    kept.unequal = [old or new for old, new in zip(kept.unequal, fresh.unequal, strict=True)]
