"""The split that a model is trained on."""

import contextlib
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sofake.core.errors import BadInput, SofakeError
from sofake.core.images import open_image
from sofake.core.labels import LABELS, TAMPERED
from sofake.core.masks import fit_mask, mask_box, read_mask
from sofake.core.names import DATASET
from sofake.core.propagation import Picture
from sofake.core.records import Drop, Sample
from sofake.core.settings import Settings
from sofake.data.reader import open_source
from sofake.data.source import Part, Source, read_samples, read_strata, sample_name
from sofake.storage.models import TrainingData

logger = logging.getLogger(__name__)


class Data(Settings):
    dataset: str = DATASET
    config: str | None = "set"
    split: str = "train"

    def open(self, workspace: Path) -> "Corpus":
        local = workspace / self.dataset
        if not local.exists() and "/" not in self.dataset:
            raise SofakeError(f"There is no dataset at {local}. Make one with `sofake build` or `sofake pull`.")
        source = open_source(local if local.exists() else self.dataset, self.config)
        return Corpus(source, source.pick_split(self.split))


@dataclass(frozen=True)
class Corpus:
    source: Source
    split: str

    def parts(self) -> Iterator[Part]:
        return self.source.parts(self.split)

    def describe(self) -> TrainingData:
        """What a model records of its training data. Only the small columns are read."""
        labels: Counter[str] = Counter()
        generators: Counter[str] = Counter()
        with contextlib.closing(sqlite3.connect("")) as groups:
            groups.execute("create table seen (name text primary key)")
            for part in self.parts():
                for label, generator in filter(None, read_strata(part)):
                    labels[label] += 1
                    generators.update([generator] if generator else [])
                if columns := part.layout.columns_for("group"):
                    names = ((part.layout.text(record, "group"),) for record in part.read(columns))
                    groups.executemany("insert or ignore into seen values (?)", names)
            count = groups.execute("select count(*) from seen").fetchone()[0]
        if absent := [label for label in LABELS if not labels[label]]:
            raise SofakeError(f"The split '{self.split}' of {self.source.name} has no {absent[0]} rows. Add some.")
        return TrainingData.model_validate(
            {
                "dataset": self.source.name,
                "config": self.source.facts.get("config"),
                "origin": self.source.facts.get("origin"),
                "content_hash": self.source.version,
                "explained_by": list(self.source.facts.get("explained_by", ())),
                "split": self.split,
                "rows": labels.total(),
                "groups": count or labels.total(),
                "labels": dict(labels),
                "generators": dict(generators.most_common()),
            }
        )


def samples(part: Part) -> Iterator[Sample]:
    for sample in read_samples(part):
        if isinstance(sample, Drop):
            logger.warning("Skipped %s: %s", sample.name, sample.detail)
        else:
            yield sample


def picture_of(sample: Sample) -> Picture | None:
    """The decoded row; None, with a warning, if it is broken. An empty mask counts as no mask."""
    try:
        image = open_image(sample.image)
        mask = fit_mask(read_mask(sample.mask), image.size) if sample.mask and sample.label == TAMPERED else None
    except BadInput as error:
        logger.warning("Skipped %s: %s", sample_name(sample), error)
        return None
    if mask is None or not mask.any():
        return Picture(image, None, sample.bbox if sample.label == TAMPERED else None)
    return Picture(image, mask, mask_box(mask))
