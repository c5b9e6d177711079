"""Training the members on the stored features: by gradient descent, and their linear probes in closed form."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from sofake.core.errors import SofakeError
from sofake.core.hashing import seeded
from sofake.models.head.modeling import EvidenceModel, Features, Logits, Member
from sofake.models.loading import mixed_precision
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED
from sofake.storage.steps import is_intact
from sofake.training.head.examples import ExampleInfo
from sofake.training.head.features import FeatureBatch, batches, read_rows, read_summary_features, save_tensors
from sofake.training.head.folds import FoldPlan, HeldOutFolds
from sofake.training.head.recipe import HeadRecipe
from sofake.training.vlm.outcome import SMALLEST_UPDATE, check_finite


def fit_members(
    model: EvidenceModel, recipe: HeadRecipe, plan: FoldPlan, shards: Sequence[Path], checkpoint: Path
) -> tuple[dict[HeldOutFolds, Member], list[float]]:
    """Train all the members in each pass over the shards. A stopped run loses one epoch at most.

    Returns:
        The members, and each epoch's loss. Those that lack one fold are shipped. With more than two folds, there is
        also one that lacks each pair of folds, for calibration.
    """
    held_out: list[HeldOutFolds] = [(fold,) for fold in range(recipe.folds)]
    if recipe.folds > 2:
        held_out += itertools.combinations(range(recipe.folds), 2)
    torch.manual_seed(recipe.seed)
    members = model.new_members(len(held_out)).to(model.device)
    optimizer = torch.optim.AdamW(members.train().parameters(), weight_decay=recipe.weight_decay, foreach=True)
    initial = nn.utils.parameters_to_vector(members.parameters()).detach()
    losses = restore_checkpoint(checkpoint, members, optimizer)
    for epoch in trange(len(losses), recipe.epochs, desc="Training the head", unit="epoch"):
        rng = seeded(recipe.seed, epoch)
        torch.manual_seed(int(rng.integers(2**31)))
        seen, total = 0, 0.0
        for batch in batches(shards, recipe.batch_size, model.device, rng):
            used = sum(map(plan.is_used, batch.rows))
            seen += used
            progress = (epoch + seen / plan.rows) / recipe.epochs
            step = used / plan.rows / recipe.epochs
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * _schedule(progress, step)
            optimizer.zero_grad()
            augmented = _flip_and_drop(batch, recipe.dropout, rng)
            for member, folds in zip(members, held_out, strict=True):
                total += _backward(member, folds, augmented, recipe, plan) * len(batch.rows)
            optimizer.step()
        check_finite(members.parameters(), f"after epoch {epoch + 1}")
        losses.append(total / plan.rows / len(members))
        save_checkpoint(checkpoint, members.state_dict(), optimizer, losses)
    if (nn.utils.parameters_to_vector(members.parameters()) - initial).abs().max() < SMALLEST_UPDATE:
        raise SofakeError("Training changed no weight of the head. Raise `epochs` or `learning_rate`.")
    return dict(zip(held_out, cast(Sequence[Member], members.eval()), strict=True)), losses


def _schedule(progress: float, step: float) -> float:
    """Linear warm-up over a tenth of the run, then linear decay. Both arguments are shares of the whole run."""
    remaining = max(1 - progress, step / 2)  # so that the last step, which may be the only one, still learns
    return min(progress * 10, remaining / 0.9)


def _flip_and_drop(batch: FeatureBatch, dropout: float, rng: np.random.Generator) -> FeatureBatch:
    tokens, summary, residuals = batch.features
    axes = [axis for axis in (1, 2) if rng.random() < 0.5]
    tokens = functional.dropout(tokens.flip(axes), dropout)
    return FeatureBatch(Features(tokens, summary, residuals.flip(axes)), batch.masks.flip(axes), batch.rows)


def _backward(
    member: nn.Module, held_out: HeldOutFolds, batch: FeatureBatch, recipe: HeadRecipe, plan: FoldPlan
) -> float:
    """Compute the member's gradients on the rows that it may see, and return their loss."""
    chosen = [index for index, row in enumerate(batch.rows) if plan.trains_on(row, held_out)]
    if len(chosen) < 2:  # batch normalisation needs two
        return 0
    rows, device = [batch.rows[index] for index in chosen], batch.masks.device
    with mixed_precision(device):
        logits: Logits = member(Features(*(tensor[chosen] for tensor in batch.features)))
    masks = functional.adaptive_avg_pool2d(batch.masks[chosen], logits.edited.shape[-1])
    weights = torch.tensor([plan.weight(row) for row in rows], device=device)
    loss = _class_loss(logits.classes, rows, weights, with_synthetic=recipe.ridge is None)

    known = torch.tensor([row.edits_known for row in rows], device=device)
    is_edit = torch.tensor([row.outline == "edit" for row in rows], device=device)
    loss = loss + _mask_loss(
        logits.edited[known], (masks * is_edit[:, None, None])[known], torch.ones_like(weights[known])
    )
    if recipe.subject_prior:
        outlined = torch.tensor([row.outline is not None for row in rows], device=device)
        loss = loss + _mask_loss(logits.region[outlined], masks[outlined], weights[outlined])
    loss.backward()
    nn.utils.clip_grad_norm_(member.parameters(), 1, foreach=True)
    return loss.item()


def _class_loss(logits: Tensor, rows: Sequence[ExampleInfo], weights: Tensor, *, with_synthetic: bool) -> Tensor:
    """Each kind of forgery against the rest. A row that is only known to be fake needs either logit to say so."""
    targets = logits.new_tensor([[row.label == label for label in (FULL_SYNTHETIC, TAMPERED, FAKE)] for row in rows])
    predictions = torch.column_stack([logits[:, 1:], logits[:, 1:].logsumexp(1)])
    each = functional.binary_cross_entropy_with_logits(predictions, targets * 0.98 + 0.01, reduction="none")
    synthetic, tampered, fake = each.T
    is_fake = targets[:, 2] > 0
    loss = torch.where(is_fake, fake, synthetic + tampered) if with_synthetic else tampered * ~is_fake
    return 0.5 * (loss * weights).mean()


def _mask_loss(heat: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy on every cell, and Dice on the marked images, so that small regions count as much as large."""
    entropy = functional.binary_cross_entropy_with_logits(heat, targets, reduction="none").mean((1, 2))
    probabilities, marked = heat.sigmoid(), targets.sum((1, 2)) > 0
    dice = 1 - 2 * (probabilities * targets).sum((1, 2)) / (probabilities + targets).sum((1, 2)).clamp(min=1e-6)
    mean_entropy = (entropy * weights).sum() / max(len(heat), 1)
    return 2 * mean_entropy + (dice * weights)[marked].sum() / marked.sum().clamp(min=1)


def fit_probe(
    member: Member,
    held_out: HeldOutFolds,
    recipe: HeadRecipe,
    plan: FoldPlan,
    shards: Sequence[Path],
    captions: Tensor | None,
) -> None:
    """Set the synthetic logit by ridge regression: real is -1 and synthetic, or fake, +1, and both weigh the same.

    Tampered rows take no part: they are partly both, and as negatives they teach that generated faces are real.
    Nor do restyled forgeries. Galleries of AI images have captions and panels already, and restyled photographs are
    there to even that out.

    `captions` are the weights of the zero-shot score, which is standardised and added to the regression's.
    """
    parameter = next(member.synthetic.parameters())
    size = parameter.shape[1] + 1
    moments = torch.zeros(2, size, size, device=parameter.device)
    for shard in shards:
        rows = read_rows(shard)
        weights = torch.tensor([plan.weight(row) * plan.trains_on(row, held_out) for row in rows], dtype=torch.float32)
        inputs = functional.pad(read_summary_features(shard), (0, 1), value=1) * weights.sqrt()[:, None]
        real = torch.tensor([row.label == REAL for row in rows])
        synthetic = torch.tensor([row.label not in (REAL, TAMPERED) and row.variant != "restyled" for row in rows])
        for side, chosen in zip(moments, (real, synthetic), strict=True):
            values = inputs[chosen & (weights > 0)].to(side.device)
            side.addmm_(values.T, values)
    solution = _solve(moments.cpu(), recipe, captions)
    member.set_probe(solution[:-1], solution[-1])


def _solve(moments: Tensor, recipe: HeadRecipe, captions: Tensor | None) -> Tensor:
    """The last input is a constant 1, so a side's last row holds its weighted sum, and its corner its weight."""
    totals = moments[:, -1:, -1:].clone()
    if not totals.all():
        return torch.zeros(moments.shape[1])
    real, synthetic = moments.div_(2 * totals)
    covariance = real + synthetic
    # Added afterwards: as one more input it would get no weight, since the others already fit the training rows.
    addition = 0 if captions is None else recipe.zero_shot * _standardised(captions, covariance)
    covariance.diagonal().add_(recipe.ridge or 0)
    solution: Tensor = torch.linalg.solve(covariance, synthetic[-1] - real[-1])
    return solution + addition


def _standardised(weights: Tensor, moments: Tensor) -> Tensor:
    """The weights, then a bias, whose score has a mean of 0 and a deviation of 1 over rows with these moments."""
    mean = moments[-1, :-1] @ weights
    centred = torch.cat([weights, -mean[None]])
    variance = centred @ moments @ centred
    return centred / variance.clamp(min=1e-12).sqrt()


def save_checkpoint(
    path: Path, weights: Mapping[str, Tensor], optimizer: torch.optim.Optimizer, losses: Sequence[float]
) -> None:
    tensors = {f"model/{name}": value for name, value in weights.items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    tensors["run/losses"] = torch.tensor(losses)
    save_tensors(path, tensors)


def restore_checkpoint(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    """Load the checkpoint and return the losses so far. One that is absent or damaged means starting afresh."""
    if not is_intact(path):
        return []
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(path).items():
        section, name = key.split("/")
        sections[section][name] = value
    network.load_state_dict(sections.pop("model"), strict=False)
    losses: list[float] = sections.pop("run")["losses"].tolist()
    states = {int(index): state for index, state in sections.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return losses
