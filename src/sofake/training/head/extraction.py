"""Running the backbone over the training data, once: in batches, with decoding overlapped, on any number of workers."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from sofake.core.batching import batched
from sofake.core.errors import SofakeError
from sofake.core.executors import Executor
from sofake.core.files import atomic
from sofake.core.hashing import digest, file_digest, seeded
from sofake.data.source import Part, read_samples
from sofake.imaging.masks import mask_image
from sofake.models.checkpoints import local_version
from sofake.models.head.modeling import EvidenceModel
from sofake.models.loading import inference, pick_device
from sofake.schema.labels import REAL
from sofake.schema.sample import Sample
from sofake.storage.steps import is_intact
from sofake.training.corpus import Corpus, collection_of, samples
from sofake.training.head.assembly import backbone_identity, new_model
from sofake.training.head.examples import ExampleInfo, ExampleMaker, Original, map_ahead
from sofake.training.head.features import MASK_SIDE, pack, read_rows, write_shard
from sofake.training.head.recipe import HeadRecipe

_FEATURE_KEYS = {"image_size", "components", "level", "restyle", "augment", "pairs", "subject_prior"}
_SHARD_FORMAT = 2
_SAMPLED_PARTS, _SAMPLED_ROWS = 32, 96


class _Task(NamedTuple):
    part: Part
    dataset: int
    dataset_name: str


class _Prepared(NamedTuple):
    """An example as the model takes it. It is small, however large the image."""

    pixel_values: Tensor
    residuals: Tensor
    mask: Tensor
    row: ExampleInfo


def extract_features(model: EvidenceModel, recipe: HeadRecipe, corpora: Sequence[Corpus], cache: Path) -> list[Path]:
    """Fit the model's reducer, if it has one, and store a shard for each part of the data that lacks one.

    Returns:
        The shards. They serve any recipe that differs only in how the members are trained.
    """
    tasks = [
        _Task(part, dataset, corpus.source.name) for dataset, corpus in enumerate(corpora) for part in corpus.parts()
    ]
    folder = cache.absolute() / _cache_key(model, recipe, corpora)
    reducer_file = None
    if model.reducer:
        reducer_file = folder / "reducer.safetensors"
        if not is_intact(reducer_file):
            _fit_reducer(model, recipe, tasks, reducer_file)
        model.reducer.load_state_dict(load_file(reducer_file))
        # A reducer that is fitted again may point its axes the other way, and the old shards are then of no use.
        folder = folder.with_name(digest(folder.name, file_digest(reducer_file)))
    shards = [folder / f"{number:06}.safetensors" for number in range(len(tasks))]
    missing = [(task, shard) for task, shard in zip(tasks, shards, strict=True) if not is_intact(shard)]
    start = functools.partial(_start_worker, recipe, reducer_file)
    if recipe.executor == "local" and recipe.workers == 1:
        start = functools.partial(_shard_writer, model, recipe)
    Executor(recipe.executor, recipe.workers).run(start, missing, "Extracting features")
    return [shard for shard in shards if read_rows(shard)]


def _cache_key(model: EvidenceModel, recipe: HeadRecipe, corpora: Sequence[Corpus]) -> str:
    data = [(corpus.source.name, corpus.source.version, corpus.split) for corpus in corpora]
    backbone = backbone_identity(recipe.backbone)
    autoencoder = local_version(recipe.pairs.autoencoder) if recipe.pairs and recipe.pairs.autoencoder else None
    settings = recipe.model_dump(mode="json", include=_FEATURE_KEYS)
    return digest(_SHARD_FORMAT, data, backbone, model.config.layers, autoencoder, settings)


def _fit_reducer(model: EvidenceModel, recipe: HeadRecipe, tasks: Sequence[_Task], file: Path) -> None:
    assert model.reducer
    plain = recipe.model_copy(update={"restyle": 0, "augment": 0, "pairs": None, "subject_prior": False})
    prepared = _prepare(model, ExampleMaker(plain, str(model.device)), _sampled(tasks))
    tokens, summaries = [], []
    for batch in tqdm(
        batched(prepared, 4 if model.device.type == "cpu" else 32), desc="Sampling features", unit="batch"
    ):
        with inference(model.device):
            features = model.encode(*_inputs(batch))
        tokens.append(features.tokens.flatten(0, 2).cpu())
        summaries.append(features.summary)
    if not tokens:
        raise SofakeError("None of the sampled training images can be read. Check them with `sofake audit`.")
    model.reducer.fit(torch.cat(tokens), torch.cat(summaries))
    with atomic(file) as partial:
        save_file(model.reducer.state_dict(), partial)


def _sampled(tasks: Sequence[_Task]) -> Iterator[Original]:
    """A few rows from each of some parts, spread over all the data."""
    chosen = np.linspace(0, len(tasks) - 1, min(len(tasks), _SAMPLED_PARTS)).round().astype(int)
    for index in chosen:
        task = tasks[index]
        rows = seeded("sample", task.part.name).permutation(task.part.rows)[: _SAMPLED_ROWS // len(chosen)]
        readable = (row for row in read_samples(task.part, set(rows.tolist())) if isinstance(row, Sample))
        yield from _originals(task, readable)


def _start_worker(recipe: HeadRecipe, reducer_file: Path | None) -> Callable[[tuple[_Task, Path]], None]:
    if recipe.executor == "local":  # Ray gives each worker its share of the cores
        torch.set_num_threads(max(torch.get_num_threads() // recipe.workers, 1))
    model = new_model(recipe, pick_device(recipe.device))
    if model.reducer and reducer_file:
        model.reducer.load_state_dict(load_file(reducer_file))
    return _shard_writer(model, recipe)


def _shard_writer(model: EvidenceModel, recipe: HeadRecipe) -> Callable[[tuple[_Task, Path]], None]:
    maker = ExampleMaker(recipe, str(model.device))

    def write(order: tuple[_Task, Path]) -> None:
        task, shard = order
        packed, rows = [], []
        for batch in batched(
            _prepare(model, maker, _originals(task, samples(task.part))), 4 if model.device.type == "cpu" else 32
        ):
            masks = torch.stack([example.mask for example in batch])
            packed.append(pack(model.extract(*_inputs(batch)), masks, reduced=model.reducer is not None))
            rows += [example.row for example in batch]
        write_shard(shard, packed, rows)

    return write


def _originals(task: _Task, rows: Iterable[Sample]) -> Iterator[Original]:
    last_photographs: dict[str, Sample] = {}
    for sample in rows:
        collection = collection_of(sample, task.dataset_name)
        yield Original(sample, last_photographs.get(collection, sample), collection, task.dataset)
        if sample.label == REAL:
            last_photographs[collection] = sample


def _prepare(model: EvidenceModel, maker: ExampleMaker, originals: Iterable[Original]) -> Iterator[_Prepared]:
    def prepare(original: Original) -> list[_Prepared]:
        prepared = []
        for image, mask, row in maker.examples(original):
            outline = Image.new("L", (1, 1)) if mask is None else mask_image(mask)
            small = np.array(outline.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX))
            prepared.append(_Prepared(*model.preprocess(image), torch.from_numpy(small), row))
        return prepared

    return itertools.chain.from_iterable(map_ahead(prepare, originals))


def _inputs(batch: Sequence[_Prepared]) -> tuple[Tensor, Tensor]:
    return torch.cat([example.pixel_values for example in batch]), torch.cat([example.residuals for example in batch])
