"""The frozen features of the training examples.

They are extracted once, on any number of workers, and stored in shards, so that memory does not grow with the data.
"""

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from sofake.core.batching import batched
from sofake.core.errors import SofakeError
from sofake.core.executors import Executor
from sofake.core.files import atomic
from sofake.core.hashing import digest, file_digest, seeded
from sofake.data.prefetch import map_ahead
from sofake.data.source import Part, read_samples
from sofake.imaging.masks import Mask, mask_image
from sofake.models.checkpoints import local_version, portable_model
from sofake.models.downloads import revision_of
from sofake.models.head.backbones import load_backbone, pixel_statistics, run_backbone, shape_of
from sofake.models.head.modeling import STEPS_PER_DEVIATION, EvidenceConfig, EvidenceModel, Features
from sofake.models.loading import inference, pick_device
from sofake.schema.labels import REAL
from sofake.schema.sample import Sample
from sofake.storage.steps import is_intact
from sofake.training.corpus import Corpus, collection_of, samples
from sofake.training.head.examples import ExampleInfo, ExampleMaker, SourceRow
from sofake.training.head.recipe import HeadRecipe

MASK_SIDE = 96
# Datasets are often sorted by class or collection, so a batch must draw on many shards.
_SHUFFLED_SHARDS = 64
# Within the sizes that levelling gives, so that a large photograph's residuals are like those seen in training.
_LEVELLED_RESIDUAL_SIZE = 384
_FEATURE_KEYS = {"image_size", "components", "level", "restyle", "augment", "pairs", "subject_prior"}
_SHARD_FORMAT = 2
_SAMPLED_PARTS, _SAMPLED_ROWS = 32, 96


class _DatasetPart(NamedTuple):
    part: Part
    dataset: int
    dataset_name: str


class FeatureBatch(NamedTuple):
    features: Features
    masks: Tensor
    """From 0 to 1, and `MASK_SIDE` square. A row's `outline` says what its mask marks."""
    rows: list[ExampleInfo]


def backbone_identity(name: str) -> tuple[object, ...]:
    """For the key of a cache: it changes when the backbone's weights do."""
    return portable_model(name), revision_of(name), local_version(name)


def new_model(recipe: HeadRecipe, device: torch.device) -> EvidenceModel:
    """An untrained head around the recipe's pretrained backbone."""
    backbone = load_backbone(recipe.backbone, device)
    depth, channels, patch = shape_of(backbone)
    layers = recipe.layers or sorted({max(depth * quarter // 4, 1) for quarter in (1, 2, 3, 4)})
    if max(layers) > depth or recipe.image_size % patch:
        raise SofakeError(f"{recipe.backbone} needs layers from 1 to {depth}, and an image_size that {patch} divides.")
    if (recipe.components or 0) > channels:
        raise SofakeError(f"{recipe.backbone} has {channels} channels, so `components` can be at most that.")
    pooled_channels = None
    if recipe.components:
        blank = torch.zeros(1, 3, recipe.image_size, recipe.image_size, device=device)
        with inference(device):
            pooled_channels = run_backbone(backbone, blank, layers).pooled.shape[1]
    mean, deviation = pixel_statistics(recipe.backbone, backbone)
    config = EvidenceConfig(
        features={key: value for key, value in backbone.config.to_dict().items() if not key.startswith("_")},
        layers=layers,
        image_size=recipe.image_size,
        width=recipe.width,
        folds=recipe.folds,
        pixel_mean=mean,
        pixel_std=deviation,
        residual_size=_LEVELLED_RESIDUAL_SIZE if recipe.level else None,
        pooled_channels=pooled_channels,
        components=recipe.components,
        maps=2 if recipe.subject_prior else 1,
        smoothing=recipe.smoothing,
    )
    model = EvidenceModel(config)
    model.backbone = backbone
    model.to(device).eval()
    return model


def extract_features(model: EvidenceModel, recipe: HeadRecipe, corpora: Sequence[Corpus], cache: Path) -> list[Path]:
    """Fit the model's reducer, if it has one, and store a shard for each part of the data that lacks one.

    Returns:
        The shards. They serve any recipe that differs only in how the members are trained.
    """
    parts = [
        _DatasetPart(part, number, corpus.source.name)
        for number, corpus in enumerate(corpora)
        for part in corpus.parts()
    ]
    folder = cache.absolute() / _cache_key(model, recipe, corpora)
    reducer_file = None
    if model.reducer:
        reducer_file = folder / "reducer.safetensors"
        if not is_intact(reducer_file):
            model.reducer.fit(*_sample_features(model, recipe, parts))
            save_tensors(reducer_file, model.reducer.state_dict())
        model.reducer.load_state_dict(load_file(reducer_file))
        # A reducer that is fitted again may point its axes the other way, and the old shards are then of no use.
        folder = folder.with_name(digest(folder.name, file_digest(reducer_file)))
    shards = [folder / f"{number:06}.safetensors" for number in range(len(parts))]
    missing = [(part, shard) for part, shard in zip(parts, shards, strict=True) if not is_intact(shard)]
    in_this_process = recipe.executor == "local" and recipe.workers == 1
    start = functools.partial(_start_worker, recipe, reducer_file, model if in_this_process else None)
    Executor(recipe.executor, recipe.workers).run(start, missing, "Extracting features")
    return [shard for shard in shards if read_rows(shard)]


def _cache_key(model: EvidenceModel, recipe: HeadRecipe, corpora: Sequence[Corpus]) -> str:
    data = [(corpus.source.name, corpus.source.version, corpus.split) for corpus in corpora]
    backbone = backbone_identity(recipe.backbone)
    autoencoder = recipe.pairs and recipe.pairs.autoencoder_version()
    settings = recipe.model_dump(mode="json", include=_FEATURE_KEYS)
    return digest(_SHARD_FORMAT, data, backbone, model.config.layers, autoencoder, settings)


def _sample_features(model: EvidenceModel, recipe: HeadRecipe, parts: Sequence[_DatasetPart]) -> tuple[Tensor, Tensor]:
    """The tokens and summaries of a few rows, spread over all the data."""
    plain = recipe.model_copy(update={"restyle": 0, "augment": 0, "pairs": None, "subject_prior": False})
    maker = ExampleMaker(plain, str(model.device))
    tokens, summaries = [], []
    for batch in tqdm(_encode(model, maker, _sample_rows(parts)), desc="Sampling features", unit="batch"):
        tokens.append(batch.features.tokens.flatten(0, 2).cpu())
        summaries.append(batch.features.summary)
    if not tokens:
        raise SofakeError("None of the sampled training images can be read. Check them with `sofake audit`.")
    return torch.cat(tokens), torch.cat(summaries)


def _sample_rows(parts: Sequence[_DatasetPart]) -> Iterator[SourceRow]:
    chosen = np.linspace(0, len(parts) - 1, min(len(parts), _SAMPLED_PARTS)).round().astype(int)
    for index in chosen:
        part = parts[index].part
        numbers = seeded("sample", part.name).permutation(part.rows)[: _SAMPLED_ROWS // len(chosen)]
        readable = (row for row in read_samples(part, set(numbers.tolist())) if isinstance(row, Sample))
        yield from _source_rows(parts[index], readable)


def _start_worker(recipe: HeadRecipe, reducer_file: Path | None, model: EvidenceModel | None) -> Callable[..., None]:
    if model is None:
        if recipe.executor == "local":  # Ray gives each worker its share of the cores
            torch.set_num_threads(max(torch.get_num_threads() // recipe.workers, 1))
        model = new_model(recipe, pick_device(recipe.device))
        if model.reducer and reducer_file:
            model.reducer.load_state_dict(load_file(reducer_file))
    return functools.partial(_write_shard, model, ExampleMaker(recipe, str(model.device)))


def _write_shard(model: EvidenceModel, maker: ExampleMaker, task: tuple[_DatasetPart, Path]) -> None:
    part, shard = task
    columns = defaultdict(list)
    rows: list[dict[str, object]] = []
    for batch in _encode(model, maker, _source_rows(part, samples(part.part))):
        tokens, summary, residuals = model.reducer(batch.features) if model.reducer else batch.features
        tokens = (tokens * STEPS_PER_DEVIATION).round().to(torch.int8) if model.reducer else tokens.half()
        columns["tokens"].append(tokens.cpu())
        columns["summary"].append(summary.half().cpu())
        columns["residuals"].append(residuals.half().cpu())
        columns["masks"].append((batch.masks * 255).round().byte())
        rows += map(asdict, batch.rows)
    save_tensors(shard, {name: torch.cat(column) for name, column in columns.items()}, {"rows": json.dumps(rows)})


def _source_rows(part: _DatasetPart, rows: Iterable[Sample]) -> Iterator[SourceRow]:
    last_photographs: dict[str, Sample] = {}
    for sample in rows:
        collection = collection_of(sample, part.dataset_name)
        yield SourceRow(sample, last_photographs.get(collection, sample), collection, part.dataset)
        if sample.label == REAL:
            last_photographs[collection] = sample


def _encode(model: EvidenceModel, maker: ExampleMaker, sources: Iterable[SourceRow]) -> Iterator[FeatureBatch]:
    """The examples' features, not yet reduced. Threads decode and shrink the images ahead of the backbone."""

    def preprocess(source: SourceRow) -> list[tuple[Tensor, Tensor, Tensor, ExampleInfo]]:
        examples = maker.examples(source)
        return [(*model.preprocess(picture.image), _small_mask(picture.mask), row) for picture, row in examples]

    for batch in batched(itertools.chain.from_iterable(map_ahead(preprocess, sources)), model.batch_size):
        pixel_values, residuals, masks, rows = zip(*batch, strict=True)
        with inference(model.device):
            features = model.encode(torch.cat(pixel_values), torch.cat(residuals))
        yield FeatureBatch(features, torch.stack(masks), list(rows))


def _small_mask(mask: Mask | None) -> Tensor:
    image = Image.new("L", (1, 1)) if mask is None else mask_image(mask)
    return torch.from_numpy(np.array(image.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX))) / 255


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial, metadata)


def read_rows(shard: Path) -> list[ExampleInfo]:
    with safe_open(shard, "pt") as file:
        return [ExampleInfo(**values) for values in json.loads(file.metadata()["rows"])]


def read_summary_features(shard: Path) -> Tensor:
    with safe_open(shard, "pt") as file:
        summaries: Tensor = file.get_tensor("summary").float()
    return summaries


def batches(
    shards: Sequence[Path], size: int, device: torch.device, rng: np.random.Generator
) -> Iterator[FeatureBatch]:
    """Every example once, shuffled within some shards at a time."""
    for window in batched((shards[index] for index in rng.permutation(len(shards))), _SHUFFLED_SHARDS):
        examples = [(shard, number, row) for shard in window for number, row in enumerate(read_rows(shard))]
        for chosen in np.array_split(rng.permutation(len(examples)), max(round(len(examples) / size), 1)):
            files, numbers, rows = zip(*(examples[index] for index in chosen), strict=True)
            columns = zip(*map(_read_example, files, numbers), strict=True)
            tokens, summary, residuals, masks = (torch.stack(column).to(device) for column in columns)
            tokens = tokens / STEPS_PER_DEVIATION if tokens.dtype == torch.int8 else tokens.float()
            yield FeatureBatch(Features(tokens, summary.float(), residuals.float()), masks / 255, list(rows))


def _read_example(shard: Path, number: int) -> list[Tensor]:
    # Opened for each row: the pages of a file that stays open would pile up in this process's memory.
    with safe_open(shard, "pt") as file:
        return [file.get_slice(name)[number].clone() for name in (*Features._fields, "masks")]
