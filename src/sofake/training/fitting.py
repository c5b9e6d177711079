"""Fitting the evidence head."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from tqdm import trange
from transformers import AutoModel

from sofake.core.errors import SofakeError
from sofake.core.files import atomic, atomic_folder
from sofake.core.hashing import digest, seeded
from sofake.core.labels import LABELS
from sofake.models.evidence import EvidenceConfig, EvidenceModel, Features
from sofake.models.loading import fast_dtype, mixed_precision, pick_device, revision_of, weights
from sofake.models.stored import local_version, portable_model
from sofake.storage.head import HeadRecord
from sofake.storage.records import RecipeValues
from sofake.storage.steps import finish, is_whole
from sofake.training.calibration import calibrate
from sofake.training.corpus import Corpus
from sofake.training.features import Batch, batches, cache_features
from sofake.training.head import HeadRecipe


def fit_head(
    recipe: HeadRecipe, corpus: Corpus, workspace: Path, settings: RecipeValues, fingerprint: str
) -> HeadRecord:
    data, model = corpus.describe(), _new_model(recipe)
    for name in set(recipe.leave_out) - set(data.generators):
        raise SofakeError(f"leave_out names '{name}', but the generators are: {', '.join(data.generators)}.")
    backbone = (settings["backbone"], revision_of(recipe.backbone), local_version(recipe.backbone), model.config.layers)
    cached = digest(corpus.source.version, corpus.split, backbone, recipe.image_size, recipe.augment)
    shards = cache_features(model, corpus, recipe.augment, workspace / "runs" / "features" / cached)
    checkpoints = workspace / "runs" / "evidence" / fingerprint
    losses = _fit(model, recipe, shards, data.labels, checkpoints / "checkpoint.safetensors")
    generators = {name: rows for name, rows in data.generators.items() if name not in recipe.leave_out}
    record = HeadRecord(
        fingerprint=fingerprint,
        base_model=portable_model(recipe.backbone),
        base_revision=revision_of(recipe.backbone),
        trained_on=data.model_copy(update={"generators": generators}),
        recipes={"evidence": settings},
        history={"evidence": [{"step": epoch + 1, "loss": loss} for epoch, loss in enumerate(losses)]},
        held_out=calibrate(model.eval(), batches(shards, recipe.batch_size, model.device, seeded(recipe.seed))),
    )
    with atomic_folder(workspace / recipe.output) as folder:
        model.save_pretrained(folder)
        record = finish(record, folder)
    shutil.rmtree(checkpoints)
    return record


def _new_model(recipe: HeadRecipe) -> EvidenceModel:
    device = pick_device(recipe.device)
    backbone = weights(AutoModel, recipe.backbone, device, dtype=torch.float32)
    depth, patch = getattr(backbone.config, "num_hidden_layers", 0), getattr(backbone.config, "patch_size", None)
    if not depth or not isinstance(patch, int):
        raise SofakeError(f"{recipe.backbone} is not a vision transformer. Choose a DINO, DINOv2 or DINOv3 ViT.")
    layers = recipe.layers or sorted({max(depth * quarter // 4, 1) for quarter in (1, 2, 3, 4)})
    if max(layers) > depth or recipe.image_size % patch:
        raise SofakeError(f"{recipe.backbone} needs layers from 1 to {depth}, and an image_size that {patch} divides.")
    features = {key: value for key, value in backbone.config.to_dict().items() if not key.startswith("_")}
    config = EvidenceConfig(
        features=features, layers=tuple(layers), image_size=recipe.image_size, width=recipe.width, folds=recipe.folds
    )
    model = EvidenceModel(config)
    torch.manual_seed(recipe.seed)
    model.backbone, model.members = backbone, model.new_members()
    model.to(device).eval()
    return model


def _fit(
    model: EvidenceModel, recipe: HeadRecipe, shards: Sequence[Path], counts: dict[str, int], checkpoint: Path
) -> list[float]:
    """Train every member in one pass over the shards. A stop loses at most the epoch in hand."""
    members = model.members.train()
    optimizer = torch.optim.AdamW(members.parameters(), weight_decay=recipe.weight_decay)
    class_weights = torch.tensor(
        [sum(counts.values()) / len(LABELS) / counts[label] for label in LABELS], device=model.device
    )
    losses = _restore(checkpoint, members, optimizer)
    views = sum(counts.values()) * (1 + recipe.augment)
    for epoch in trange(len(losses), recipe.epochs, desc="Training the head", unit="epoch"):
        rng = seeded(recipe.seed, epoch)
        torch.manual_seed(int(rng.integers(2**31)))
        seen, total = 0, 0.0
        for batch in batches(shards, recipe.batch_size, model.device, rng):
            seen += len(batch.rows)
            progress = (epoch + min(seen / views, 1)) / recipe.epochs
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(progress * 10, (1 - progress) / 0.9)
            optimizer.zero_grad()
            total += _step(model, recipe, batch, class_weights, rng) * len(batch.rows)
            optimizer.step()
        losses.append(total / seen)
        _save(checkpoint, members, optimizer, losses)
    return losses


def _step(
    model: EvidenceModel, recipe: HeadRecipe, batch: Batch, class_weights: Tensor, rng: np.random.Generator
) -> float:
    tokens, summary, residuals = batch.features
    tokens, masks = tokens.to(fast_dtype(model.device)), batch.masks
    if axes := [axis for axis in (1, 2) if rng.random() < 0.5]:
        tokens, residuals, masks = tokens.flip(axes), residuals.flip(axes), masks.flip(axes)
    folds = [-1 if row["generator"] in recipe.leave_out else model.fold_of(row["group"]) for row in batch.rows]
    total = 0.0
    for fold, member in enumerate(model.members):
        rows = torch.tensor([index for index, other in enumerate(folds) if other not in (fold, -1)])
        if len(rows) < 2:  # batch normalisation needs two
            continue
        with mixed_precision(model.device):
            logits, heat = member(Features(tokens[rows], summary[rows], residuals[rows]))
        loss = _mask_loss(heat, masks[rows]) + _class_loss(logits, batch.labels[rows], class_weights)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(member.parameters(), 1)
        total += loss.item()
    return total / len(model.members)


def _class_loss(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """Each kind of forgery against the rest, so that every tampered row also teaches what is not synthetic."""
    targets = functional.one_hot(labels, len(LABELS)).float() * 0.98 + 0.01
    each = functional.binary_cross_entropy_with_logits(logits[:, 1:], targets[:, 1:], reduction="none")
    return 0.5 * (each.sum(1) * class_weights[labels]).mean()


def _mask_loss(heat: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy on every cell, and Dice on the edited images, so that small edits count as much as large."""
    known = masks[:, 0, 0] >= 0
    heat, targets = heat[known], functional.adaptive_avg_pool2d(masks[known], heat.shape[-1])
    loss = functional.binary_cross_entropy_with_logits(heat, targets, reduction="sum") / max(heat.numel(), 1)
    chances, edited = heat.sigmoid(), targets.sum((1, 2)) > 0
    dice = 1 - 2 * (chances * targets).sum((1, 2)) / (chances + targets).sum((1, 2)).clamp(min=1e-6)
    return 2 * loss + dice[edited].sum() / edited.sum().clamp(min=1)


def _save(path: Path, members: torch.nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {f"model/{name}": value for name, value in members.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    with atomic(path) as partial:
        save_file(
            {name: value.contiguous() for name, value in tensors.items()} | {"run/losses": torch.tensor(losses)},
            partial,
        )


def _restore(path: Path, members: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    if not is_whole(path):
        return []
    stored: dict[str, dict[str, Tensor]] = {}
    for key, value in load_file(path).items():
        stored.setdefault(key.split("/")[0], {})[key.split("/")[1]] = value
    members.load_state_dict(stored.pop("model"))
    losses: list[float] = stored.pop("run")["losses"].tolist()
    optimizer.load_state_dict(
        optimizer.state_dict() | {"state": {int(index): state for index, state in stored.items()}}
    )
    return losses
