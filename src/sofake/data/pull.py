"""Bringing a source's rows into our schema."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from sofake.core.boxes import Size, tidy_box
from sofake.core.errors import BadInput, SofakeError
from sofake.core.files import MARKER, exclusive
from sofake.core.hashing import digest, seeded
from sofake.core.images import encode, open_image, opened, orientation
from sofake.core.labels import TAMPERED
from sofake.core.masks import Mask, fit_mask, mask_box, mask_png, mask_size, read_mask
from sofake.core.records import Drop, DropReason, Sample
from sofake.data.layout import Mappings
from sofake.data.levelling import Levelling
from sofake.data.reader import open_source
from sofake.data.sampling import select_rows
from sofake.data.source import Selection, Source, read_samples, sample_name
from sofake.data.splits import Shares, split_by_group
from sofake.data.staging import Staging
from sofake.data.store import finished_config
from sofake.storage.configs import ConfigRecord, Upstream
from sofake.storage.records import RecipeValues

logger = logging.getLogger(__name__)

_PARTS_IN_SHARD = 8


@dataclass(frozen=True)
class Pull:
    """What to take from a source, and what to do to each row. `sofake.pull` describes the settings."""

    source: Source
    mappings: Mappings = field(default_factory=Mappings)
    split: str | None = None
    splits: Shares | None = None
    per_class: int | None = None
    seed: int = 0
    levelling: Levelling | None = None
    license: str | None = None
    explain: Callable[[Sample], Sample] | None = None

    @property
    def upstream(self) -> Upstream:
        return self.source.upstream or Upstream(name=self.source.name)

    def rows(self, selection: Selection) -> Iterator[Sample | Drop]:
        """The selected rows in our schema: upright, with binary masks at their image's size."""
        for sample in selection.samples():
            if isinstance(sample, Drop):
                yield sample
                continue
            licensed = replace(sample, license=sample.license or self.license or self.upstream.license)
            try:
                row = _conformed(licensed, self.levelling)
            except BadInput as error:
                yield Drop(sample_name(sample), DropReason.UNREADABLE, str(error))
            else:
                yield self.explain(row) if self.explain else row

    def install(self, dataset: Path, config: str, runs: Path, *, replace: bool) -> ConfigRecord:
        """Write the rows as a config, going on after the last finished shard, and return its description."""
        fingerprint = self._fingerprint(self.source.version)
        if not replace and self._was_pulled_without_variant(dataset, config):
            fingerprint = self._fingerprint(self.source.files_version)
        if description := finished_config(dataset, config, fingerprint, replace=replace):
            return description
        staging, shards = Staging(runs / "data" / config), []
        with exclusive(staging.folder), tqdm(desc=f"Pulling {config}", unit="row") as bar:
            staging.begin(fingerprint, restart=replace)
            for shard, selections in self._shards():
                shards.append(shard)
                if not staging.is_done(shard):
                    staging.write(shard, itertools.chain.from_iterable(map(self.rows, selections)))
                bar.update(sum(map(len, selections)))
            return staging.make_config(shards, dataset / config, self._settings(), self.upstream)

    def _settings(self) -> RecipeValues:
        settings: RecipeValues = {
            "split": self.split,
            "per_class": self.per_class,
            "seed": self.seed,
            "encoding": self.levelling and self.levelling.model_dump(mode="json"),
            "license": self.license,
            "explain": self.explain is not None,
            "columns": dict(self.mappings.columns),
            "label_map": dict(self.mappings.labels),
        }
        return settings | {"splits": self.splits} if self.splits else settings

    def _fingerprint(self, version: str) -> str:
        return digest(self.source.name, version, self.source.config, self._settings())

    def _was_pulled_without_variant(self, dataset: Path, config: str) -> bool:
        """Release 0.1.0 did not record which of a repository's configs it pulled, so the first row has to tell."""
        if not self.source.variant or not (dataset / config / MARKER).exists():
            return False
        if ConfigRecord.read(dataset / config).fingerprint != self._fingerprint(self.source.files_version):
            return False
        stored = next(read_samples(next(open_source(dataset, config).parts())))
        _, selections = next(self._shards())
        ids = (row.id for selection in selections for row in selection.samples() if isinstance(row, Sample))
        return isinstance(stored, Sample) and stored.id in ids

    def _shards(self) -> Iterator[tuple[str, list[Selection]]]:
        """Each shard's name, and the rows that go into it."""
        for split, selections in self._splits().items():
            remaining = iter(selections)
            for number in itertools.count():
                if not (batch := list(itertools.islice(remaining, _PARTS_IN_SHARD))):
                    break
                yield f"{split}-{number:05}", batch

    def _splits(self) -> dict[str, Iterable[Selection]]:
        """The rows of each split to be written. `splits` divides the only split, or else `train`."""
        names = [self.source.pick_split(self.split)] if self.split else self.source.splits
        chosen: dict[str, Iterable[Selection]] = {
            name: select_rows(self.source, name, self.per_class, self.seed) for name in names
        }
        if not self.splits:
            return chosen
        divided = chosen.pop(names[0] if len(names) == 1 else "train", None)
        if divided is None or chosen.keys() & self.splits.keys():
            raise SofakeError(
                f"{self.source.name} already has the splits {', '.join(names)}. Name the one to divide with --split."
            )
        return {**split_by_group(divided, self.splits, self.seed), **chosen}


def _conformed(sample: Sample, levelling: Levelling | None) -> Sample:
    image, data = open_image(sample.image), sample.image
    provenance = sample.provenance.copy()
    notes: list[str] = []
    mask, box = None, None
    if sample.label == TAMPERED:
        mask = _mask(sample, image.size, notes)
        box = sample.bbox and tidy_box(sample.bbox, image.size)
    if levelling:
        framing = levelling.draw(image.size, seeded(sample.id), keep=None if mask is None else mask_box(mask))
        data = levelling.save(framing.image(image))
        mask = None if mask is None else framing.mask(mask)
        box = box and framing.box(box, image.size)
        provenance["post_processing"] = levelling.post_processing(framing)
        if mask is not None and not mask.any():
            raise BadInput("--normalize cropped its edit away; pull without it to keep this row")
    else:
        with opened(data) as original:
            # `datasets` cannot decode HEIC, so keeping those bytes would make the config unloadable.
            if orientation(original) != 1 or original.format == "HEIF":
                data = encode(image)
                notes.append("images were turned upright or converted from HEIC, and stored as PNG")
    if notes:
        provenance["notes"] = notes
    if mask is None:
        return replace(sample, image=data, mask=None, bbox=box, provenance=provenance)
    return replace(sample, image=data, mask=mask_png(mask), bbox=mask_box(mask), provenance=provenance)


def _mask(sample: Sample, size: Size, notes: list[str]) -> Mask | None:
    """A faulty mask costs the row its place in the mask scores, and not in the dataset."""
    if sample.mask is None:
        notes.append("tampered rows came without a mask")
        return None
    try:
        stored = read_mask(sample.mask)
        mask = fit_mask(stored, size)
    except BadInput as error:
        logger.warning("Left out the mask of %s: %s", sample_name(sample), error)
        notes.append("masks were unreadable or of another shape than their image, and were left out")
        return None
    if not mask.any():
        notes.append("tampered rows had an empty mask, which was left out")
        return None
    if mask_size(stored) != size:
        notes.append("masks were resized to their image")
    return mask
