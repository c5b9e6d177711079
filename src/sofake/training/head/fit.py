"""Training members on the stored features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from sofake.core.errors import SofakeError
from sofake.core.hashing import seeded
from sofake.models.head.members import Features, Logits
from sofake.models.loading import mixed_precision
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, TAMPERED
from sofake.training.head.checkpoints import restore_checkpoint, save_checkpoint
from sofake.training.head.examples import ExampleInfo
from sofake.training.head.features import FeatureBatch, batches
from sofake.training.head.folds import FoldPlan, LeftOut
from sofake.training.head.recipe import HeadRecipe
from sofake.training.vlm.outcome import SMALLEST_UPDATE, check_finite


def fit_members(
    members: nn.ModuleList,
    left_out: Sequence[LeftOut],
    recipe: HeadRecipe,
    plan: FoldPlan,
    shards: Sequence[Path],
    checkpoint: Path,
) -> list[float]:
    """Train all the members in each pass over the shards, and return each epoch's loss. A stop loses one epoch."""
    device = next(members.parameters()).device
    optimizer = torch.optim.AdamW(members.train().parameters(), weight_decay=recipe.weight_decay, foreach=True)
    initial = nn.utils.parameters_to_vector(members.parameters()).detach()
    losses = restore_checkpoint(checkpoint, members, optimizer)
    for epoch in trange(len(losses), recipe.epochs, desc="Training the head", unit="epoch"):
        rng = seeded(recipe.seed, epoch)
        torch.manual_seed(int(rng.integers(2**31)))
        seen, total = 0, 0.0
        for batch in batches(shards, recipe.batch_size, device, rng):
            used = sum(map(plan.is_used, batch.rows))
            seen += used
            progress = (epoch + seen / plan.rows) / recipe.epochs
            step = used / plan.rows / recipe.epochs
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * _schedule(progress, step)
            optimizer.zero_grad()
            varied = _vary(batch, recipe.dropout, rng)
            for member, folds in zip(members, left_out, strict=True):
                total += _learn(member, folds, varied, recipe, plan) * len(batch.rows)
            optimizer.step()
        check_finite(members.parameters(), f"after epoch {epoch + 1}")
        losses.append(total / plan.rows / len(members))
        save_checkpoint(checkpoint, members.state_dict(), optimizer, losses)
    if (nn.utils.parameters_to_vector(members.parameters()) - initial).abs().max() < SMALLEST_UPDATE:
        raise SofakeError("Training changed no weight of the head. Raise `epochs` or `learning_rate`.")
    members.eval()
    return losses


def _schedule(progress: float, step: float) -> float:
    """Linear warm-up over a tenth of the run, then linear decay. Both arguments are shares of the whole run."""
    remaining = max(1 - progress, step / 2)  # so that the last step, which may be the only one, still learns
    return min(progress * 10, remaining / 0.9)


def _vary(batch: FeatureBatch, dropout: float, rng: np.random.Generator) -> FeatureBatch:
    tokens, summary, residuals = batch.features
    axes = [axis for axis in (1, 2) if rng.random() < 0.5]
    tokens = functional.dropout(tokens.flip(axes), dropout)
    return FeatureBatch(Features(tokens, summary, residuals.flip(axes)), batch.masks.flip(axes), batch.rows)


def _learn(member: nn.Module, left_out: LeftOut, batch: FeatureBatch, recipe: HeadRecipe, plan: FoldPlan) -> float:
    """Leave in the member the gradients of the rows that it may see, and return their loss."""
    chosen = [index for index, row in enumerate(batch.rows) if plan.teaches(row, left_out)]
    if len(chosen) < 2:  # batch normalisation needs two
        return 0
    rows, device = [batch.rows[index] for index in chosen], batch.masks.device
    with mixed_precision(device):
        logits: Logits = member(batch.features.take(torch.tensor(chosen)))
    masks = functional.adaptive_avg_pool2d(batch.masks[chosen], logits.edited.shape[-1])
    weights = torch.tensor([plan.weight(row) for row in rows], device=device)
    loss = _class_loss(logits.classes, rows, weights, with_synthetic=recipe.ridge is None)

    known = torch.tensor([row.edits_known for row in rows], device=device)
    is_edit = torch.tensor([row.outline == "edit" for row in rows], device=device)
    loss = loss + _mask_loss(logits.edited[known], (masks * is_edit[:, None, None])[known])
    if recipe.subject_prior:
        outlined = torch.tensor([row.outline is not None for row in rows], device=device)
        loss = loss + _mask_loss(logits.region[outlined], masks[outlined], weights[outlined])
    loss.backward()
    nn.utils.clip_grad_norm_(member.parameters(), 1, foreach=True)
    return loss.item()


def _class_loss(logits: Tensor, rows: Sequence[ExampleInfo], weights: Tensor, *, with_synthetic: bool) -> Tensor:
    """Each kind of forgery against the rest. A row that is only known to be fake needs either logit to say so."""
    truths = logits.new_tensor([[row.label == label for label in (FULL_SYNTHETIC, TAMPERED, FAKE)] for row in rows])
    guesses = torch.column_stack([logits[:, 1:], logits[:, 1:].logsumexp(1)])
    each = functional.binary_cross_entropy_with_logits(guesses, truths * 0.98 + 0.01, reduction="none")
    synthetic, tampered, fake = each.T
    is_fake = truths[:, 2] > 0
    loss = torch.where(is_fake, fake, synthetic + tampered) if with_synthetic else tampered * ~is_fake
    return 0.5 * (loss * weights).mean()


def _mask_loss(heat: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Cross-entropy on every cell, and Dice on the marked images, so that small regions count as much as large."""
    if weights is None:
        weights = heat.new_ones(len(heat))
    entropy = functional.binary_cross_entropy_with_logits(heat, targets, reduction="none").mean((1, 2))
    chances, marked = heat.sigmoid(), targets.sum((1, 2)) > 0
    dice = 1 - 2 * (chances * targets).sum((1, 2)) / (chances + targets).sum((1, 2)).clamp(min=1e-6)
    mean_entropy = (entropy * weights).sum() / max(len(heat), 1)
    return 2 * mean_entropy + (dice * weights)[marked].sum() / marked.sum().clamp(min=1)
