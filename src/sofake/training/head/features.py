"""The examples' frozen features, stored in shards, so that memory does not depend on how many there are."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from sofake.core.files import atomic
from sofake.models.head.members import Features
from sofake.models.head.reduction import STEPS_PER_DEVIATION
from sofake.training.head.examples import ExampleInfo

MASK_SIDE = 96
# Datasets are often sorted by class or collection, so a batch must draw on many shards.
_SHUFFLED_SHARDS = 64


@dataclass(frozen=True)
class FeatureBatch:
    features: Features
    masks: Tensor
    """From 0 to 1, and `MASK_SIDE` square. A row's `outline` says what its mask marks."""
    rows: list[ExampleInfo]


class _Place(NamedTuple):
    shard: Path
    number: int
    row: ExampleInfo


def pack(features: Features, masks: Tensor, *, reduced: bool) -> dict[str, Tensor]:
    """A batch as it is stored."""
    tokens = (features.tokens * STEPS_PER_DEVIATION).round().to(torch.int8) if reduced else features.tokens.half()
    tensors = {"tokens": tokens, "summary": features.summary.half(), "residuals": features.residuals.half()}
    return {name: tensor.cpu() for name, tensor in tensors.items()} | {"masks": masks}


def write_shard(path: Path, packed: Sequence[dict[str, Tensor]], rows: Sequence[ExampleInfo]) -> None:
    tensors = {name: torch.cat([batch[name] for batch in packed]) for name in packed[0]} if packed else {}
    with atomic(path) as partial:
        save_file(tensors, partial, {"rows": json.dumps([asdict(row) for row in rows])})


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
    order = rng.permutation(len(shards))
    for start in range(0, len(order), _SHUFFLED_SHARDS):
        window = [shards[index] for index in order[start : start + _SHUFFLED_SHARDS]]
        places = [_Place(shard, number, row) for shard in window for number, row in enumerate(read_rows(shard))]
        for chosen in np.array_split(rng.permutation(len(places)), max(round(len(places) / size), 1)):
            yield _read_batch([places[index] for index in chosen], device)


def _read_batch(places: Sequence[_Place], device: torch.device) -> FeatureBatch:
    examples = []
    for place in places:
        # Opened for each row: the pages of a file that stays open would pile up in this process's memory.
        with safe_open(place.shard, "pt") as file:
            examples.append([file.get_slice(name)[place.number].clone() for name in (*Features._fields, "masks")])
    tokens, summary, residuals, masks = (torch.stack(column).to(device) for column in zip(*examples, strict=True))
    tokens = tokens / STEPS_PER_DEVIATION if tokens.dtype == torch.int8 else tokens.float()
    return FeatureBatch(
        Features(tokens, summary.float(), residuals.float()), masks / 255, [place.row for place in places]
    )
