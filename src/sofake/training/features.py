"""The frozen features of the training rows, cached in shards, so that memory does not depend on how many there are."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from sofake.core.files import atomic
from sofake.core.hashing import seeded
from sofake.core.labels import LABELS, TAMPERED
from sofake.core.masks import mask_image
from sofake.core.propagation import Picture, random_chain
from sofake.core.records import Sample
from sofake.models.evidence import EvidenceModel, Features
from sofake.storage.steps import is_whole
from sofake.training.corpus import Corpus, picture_of, samples

MASK_SIDE = 96
_OPEN_SHARDS = 8


@dataclass(frozen=True)
class Batch:
    features: Features
    masks: Tensor
    """From 0 to 1; -1 throughout for a tampered row that came without a mask."""
    labels: Tensor
    rows: list[dict[str, Any]]
    """Each view's `group`, `generator`, and whether it was `propagated`."""


def cache_features(model: EvidenceModel, corpus: Corpus, augment: float, folder: Path) -> list[Path]:
    """One shard for each part of the corpus. A share `augment` of the rows is also kept after a propagation chain."""
    shards = []
    for number, part in enumerate(tqdm(list(corpus.parts()), desc="Extracting features", unit="shard")):
        path = folder / f"{number:06}.safetensors"
        if not is_whole(path):
            views = [_view(model, *view) for sample in samples(part) for view in _views(sample, augment)]
            if not views:
                continue
            tensors = {name: torch.cat([view[name] for view, _ in views]) for name in views[0][0]}
            with atomic(path) as partial:
                save_file(tensors, partial, {"rows": json.dumps([row for _, row in views])})
        shards.append(path)
    return shards


def batches(shards: Sequence[Path], size: int, device: torch.device, rng: np.random.Generator) -> Iterator[Batch]:
    """Every view once, shuffled within a few shards at a time."""
    order = rng.permutation(len(shards))
    for start in range(0, len(order), _OPEN_SHARDS):
        with contextlib.ExitStack() as stack:
            files = [
                stack.enter_context(safe_open(shards[index], "pt")) for index in order[start : start + _OPEN_SHARDS]
            ]
            views = [(file, *view) for file in files for view in enumerate(json.loads(file.metadata()["rows"]))]
            for chosen in np.array_split(rng.permutation(len(views)), max(round(len(views) / size), 1)):
                picked = [views[index] for index in chosen]
                tokens, summary, residuals, masks, labels = (
                    torch.cat([file.get_slice(name)[row : row + 1] for file, row, _ in picked]).to(device)
                    for name in (*Features._fields, "masks", "labels")
                )
                features = Features(tokens, summary.float(), residuals.float())
                yield Batch(features, masks.float(), labels, [row for _, _, row in picked])


def _views(sample: Sample, augment: float) -> Iterator[tuple[Sample, Picture, bool]]:
    if (picture := picture_of(sample)) is None:
        return
    yield sample, picture, False
    if (rng := seeded("augment", sample.id)).random() < augment:
        yield sample, random_chain(picture, rng), True


def _view(
    model: EvidenceModel, sample: Sample, picture: Picture, propagated: bool
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    mask = torch.full((MASK_SIDE, MASK_SIDE), -1.0 if sample.label == TAMPERED else 0.0)
    if picture.mask is not None:
        mask = (
            torch.tensor(np.asarray(mask_image(picture.mask).resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX)))
            / 255
        )
    tensors = model.extract(*model.preprocess(picture.image))._asdict() | {"masks": mask[None]}
    stored = {name: tensor.half().cpu().contiguous() for name, tensor in tensors.items()}
    row = {"group": sample.group, "generator": sample.generator, "propagated": propagated}
    return stored | {"labels": torch.tensor([LABELS.index(sample.label)])}, row
