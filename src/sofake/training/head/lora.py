"""Tuning the backbone with LoRA on aligned pairs, before its features are stored."""

import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from sofake.core.errors import SofakeError
from sofake.core.files import atomic_folder, write_json
from sofake.core.hashing import digest, seeded
from sofake.data.prefetch import map_ahead
from sofake.imaging.degradations import AnnotatedImage
from sofake.imaging.images import shrink
from sofake.models.head.backbones import shape_of
from sofake.models.head.modeling import EvidenceModel
from sofake.models.image_hashes import hash_rows, hash_sample
from sofake.models.loading import mixed_precision, pick_device
from sofake.schema.labels import REAL
from sofake.schema.sample import Sample
from sofake.storage.head import TunedBackbone
from sofake.storage.steps import finish, reusable
from sofake.training.corpus import Corpus, picture_of, samples
from sofake.training.head.examples import SMALLEST_SIDE, WORKING_SIDE, PairGenerator, level
from sofake.training.head.features import backbone_identity, new_model
from sofake.training.head.fit import restore_checkpoint, save_checkpoint
from sofake.training.head.recipe import HeadRecipe, Tuning
from sofake.training.vlm.outcome import check_finite

logger = logging.getLogger(__name__)


class _Pair(NamedTuple):
    """A photograph and its forgery, stacked in that order."""

    pixel_values: Tensor
    residuals: Tensor
    forged: Tensor
    """The share of each patch that is forged."""


def shared_photographs(photographs: Corpus, corpora: Sequence[Corpus]) -> list[str]:
    """The ids of the tuning photographs that the head's data has too.

    The backbone must not learn them: they would no longer be held out, and would make the thresholds too low.
    """
    known = {int(value) for corpus in corpora for value in hash_rows(_real_rows(corpus)).flat}
    hashed = map_ahead(lambda row: (row.id, hash_sample(row)), _real_rows(photographs))
    shared, total = [], 0
    for name, hashes in hashed:
        total += 1
        if not known.isdisjoint(hashes):
            shared.append(name)
    if shared:
        overlap = f"{len(shared):,} of the {total:,} photographs in `tuning.data` are in `data` too"
        if len(shared) == total:
            raise SofakeError(f"{overlap}, so the held-out scores would be too good. Tune on other photographs.")
        logger.warning("%s, and are left out of the tuning.", overlap)
    return shared


def _real_rows(corpus: Corpus) -> Iterator[Sample]:
    return (row for row in corpus.samples() if row.label == REAL)


def tune_backbone(
    recipe: HeadRecipe, tuning: Tuning, photographs: Corpus, excluded: Sequence[str], cache: Path
) -> tuple[Path, TunedBackbone]:
    """The folder of the tuned backbone, with the adapter merged into it, and its record. A stopped run goes on."""
    base, autoencoder = backbone_identity(recipe.backbone), tuning.pairs.autoencoder_version()
    settings = tuning.model_dump(mode="json", exclude={"save_steps"}), recipe.layers, recipe.image_size
    fingerprint = digest(base, autoencoder, photographs.source.version, settings, *excluded)
    folder, checkpoint = cache / fingerprint, cache / f"{fingerprint}.safetensors"
    if record := reusable(TunedBackbone, folder):
        return folder, record
    model = new_model(recipe, pick_device(recipe.device))
    torch.manual_seed(0)
    blocks = [name for name, module in model.backbone.named_modules() if _is_in_block(name, module)]
    adapted = get_peft_model(model.backbone, LoraConfig(r=tuning.rank, lora_alpha=tuning.rank, target_modules=blocks))
    losses = _train(model, tuning, photographs, set(excluded), checkpoint)
    with atomic_folder(folder) as partial:
        adapted.merge_and_unload().save_pretrained(partial)
        statistics = {"image_mean": model.config.pixel_mean, "image_std": model.config.pixel_std}
        write_json(partial / "preprocessor_config.json", statistics)
        record = finish(TunedBackbone(fingerprint=fingerprint, losses=losses), partial)
    checkpoint.unlink(missing_ok=True)
    return folder, record


def _is_in_block(name: str, module: nn.Module) -> bool:
    """The transformer's blocks are numbered, and its pooling head is not."""
    return isinstance(module, nn.Linear) and any(part.isdigit() for part in name.split("."))


def _train(
    model: EvidenceModel, tuning: Tuning, photographs: Corpus, excluded: Collection[str], checkpoint: Path
) -> list[float]:
    """Train the adapter through a linear classifier of patches, which is then thrown away."""
    classifier = nn.Linear(len(model.config.layers) * shape_of(model.backbone).channels, 1, device=model.device)
    network = nn.ModuleDict({"backbone": model.backbone, "reader": classifier})  # the names in a checkpoint
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), tuning.learning_rate, weight_decay=0)
    losses = restore_checkpoint(checkpoint, network, optimizer)
    generator = PairGenerator(tuning.pairs, str(model.device))
    drawn = itertools.islice(enumerate(_photographs(photographs, excluded)), len(losses) * tuning.batch_size, None)
    pairs = map_ahead(lambda numbered: _pair(model, generator, *numbered), drawn)
    for step in trange(len(losses), tuning.steps, desc="Tuning the backbone", unit="step"):
        batch = [pair for pair in itertools.islice(pairs, tuning.batch_size) if pair]
        if not batch:
            raise SofakeError(
                f"A whole batch of {photographs.source.name} gave no pair: its images are unreadable, under "
                f"{SMALLEST_SIDE} pixels, or lack a subject to edit. Check them, or add `redraw` to the editors."
            )
        pixel_values, residuals, forged = (torch.cat(column) for column in zip(*batch, strict=True))
        with mixed_precision(model.device):
            logits = classifier(model.encode(pixel_values, residuals).tokens)[..., 0]
        loss = functional.binary_cross_entropy_with_logits(logits.float(), forged.to(model.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        check_finite(trained.values(), f"after step {step + 1} of `tuning`")
        losses.append(loss.item())
        if (step + 1) % tuning.save_steps == 0:
            save_checkpoint(checkpoint, {name: value.detach() for name, value in trained.items()}, optimizer, losses)
    return losses


def _photographs(corpus: Corpus, excluded: Collection[str]) -> Iterator[tuple[Sample, Sample]]:
    """Each real row with the one before it, over and over, the parts in a new order each time."""
    parts, previous = list(corpus.parts()), None
    for epoch in itertools.count():
        for index in seeded("tuning", epoch).permutation(len(parts)):
            for sample in samples(parts[index]):
                if sample.label == REAL and sample.id not in excluded:
                    yield sample, previous or sample
                    previous = sample
        if previous is None:
            raise SofakeError(f"The split '{corpus.split}' of {corpus.source.name} has no real rows to tune on.")


def _pair(model: EvidenceModel, generator: PairGenerator, number: int, rows: tuple[Sample, Sample]) -> _Pair | None:
    sample, donor = rows
    original = picture_of(sample)
    if original is None:
        return None
    photograph = shrink(original.image, WORKING_SIDE)
    forgery = generator.forge(photograph, donor, seeded("pair", number))
    if forgery is None:
        return None
    real, twin = (level(picture, seeded("level", number)) for picture in (AnnotatedImage(photograph), forgery.picture))
    forged = torch.ones(model.grid, model.grid)
    if twin.mask is not None:
        forged = functional.adaptive_avg_pool2d(torch.tensor(twin.mask).float()[None], model.grid)[0]
    pixel_values, residuals = zip(model.preprocess(real.image), model.preprocess(twin.image), strict=True)
    return _Pair(torch.cat(pixel_values), torch.cat(residuals), torch.stack([torch.zeros_like(forged), forged]))
