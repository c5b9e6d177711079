"""Bringing a source's rows into our schema."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sofake.core.boxes import tidy_box
from sofake.core.errors import BadInput, SofakeError
from sofake.core.files import PathLike, exclusive
from sofake.core.hashing import digest, seeded
from sofake.core.images import encode, open_image, opened, orientation
from sofake.core.labels import TAMPERED
from sofake.core.masks import Mask, fit_mask, mask_box, mask_png, mask_size, read_mask
from sofake.core.records import Drop, Sample
from sofake.data.encoding import Encoding
from sofake.data.layout import Mappings
from sofake.data.published import PUBLISHED
from sofake.data.reader import open_source
from sofake.data.sampling import select_rows
from sofake.data.source import Selection, Source, sample_name
from sofake.data.splits import SplitShares, split_by_group
from sofake.data.staging import Staging
from sofake.data.store import finished_config

logger = logging.getLogger(__name__)

_PARTS_IN_SHARD = 8


@dataclass(frozen=True)
class Pull:
    source: Source
    split: str | None = None
    per_class: int | None = None
    seed: int = 0
    encoding: Encoding | None = None
    license: str | None = None
    explain: Callable[[Sample], Sample] | None = None
    splits: Mapping[str, float] | None = None

    def rows(self, selection: Selection) -> Iterator[Sample | Drop]:
        terms = self.license or self.source.facts.get("upstream", {}).get("license")
        for sample in selection.samples():
            if isinstance(sample, Drop):
                yield sample
                continue
            try:
                row = _conformed(replace(sample, license=sample.license or terms), self.encoding)
            except BadInput as error:
                yield Drop(sample_name(sample), "unreadable", str(error), failed=True)
            else:
                yield self.explain(row) if self.explain else row

    def install(self, dataset: Path, config: str, runs: Path, mappings: Mappings, *, replace: bool) -> dict[str, Any]:
        """Write the rows as a config, going on after the last finished shard, and return its description."""
        settings = {
            "split": self.split,
            "per_class": self.per_class,
            "seed": self.seed,
            "encoding": self.encoding and self.encoding.model_dump(mode="json"),
            "license": self.license,
            "explain": self.explain is not None,
            "columns": dict(mappings.columns),
            "label_map": dict(mappings.labels),
        }
        if self.splits:
            settings["splits"] = SplitShares.parse({"splits": self.splits}, "pull").splits
        fingerprint = digest(self.source.name, self.source.version, self.source.facts.get("config"), settings)
        if description := finished_config(dataset, config, fingerprint, replace=replace):
            return description
        staging, shards = Staging(runs / "data" / config), []
        with exclusive(staging.folder), tqdm(desc=f"Pulling {config}", unit="row") as bar:
            staging.begin(fingerprint, restart=replace)
            for split, selections in self._selections().items():
                selection = iter(selections)
                for number in itertools.count():
                    if not (parts := list(itertools.islice(selection, _PARTS_IN_SHARD))):
                        break
                    shards.append(f"{split}-{number:05}")
                    if not staging.is_done(shards[-1]):
                        staging.write(shards[-1], (row for part in parts for row in self.rows(part)))
                    bar.update(sum(map(len, parts)))
            upstream = {"name": self.source.name, **self.source.facts.get("upstream", {})}
            facts = {"origin": "pulled", "fingerprint": fingerprint, "upstream": upstream, "recipe": settings}
            return staging.install(shards, dataset / config, facts)

    def _selections(self) -> dict[str, Iterable[Selection]]:
        """The rows of each split to be written. `splits` divides the only split, or else `train`."""
        names = [self.source.pick_split(self.split)] if self.split else self.source.splits
        chosen: dict[str, Iterable[Selection]] = {
            name: select_rows(self.source, name, self.per_class, self.seed) for name in names
        }
        if not self.splits:
            return chosen
        shares = SplitShares.parse({"splits": self.splits}, "pull").splits
        divided = chosen.pop(names[0] if len(names) == 1 else "train", None)
        if divided is None or chosen.keys() & shares.keys():
            raise SofakeError(
                f"{self.source.name} already has the splits {', '.join(names)}. Name the one to divide with --split."
            )
        return {**split_by_group(divided, shares, self.seed), **chosen}


def open_upstream(name: PathLike, config: str | None, revision: str | None, mappings: Mappings) -> Source:
    """As `open_source`, and it knows the published datasets: as `set`, `ood` and `sid`, or by a copy's name."""
    published = PUBLISHED.get(name) if isinstance(name, str) else None
    source = open_source(published.repository if published else name, config, revision=revision, mappings=mappings)
    if (short := published_name(source)) is None:
        return source
    upstream = source.facts.get("upstream", {})
    known = {"license": upstream.get("license") or PUBLISHED[short].license, "citation": PUBLISHED[short].citation}
    return replace(source, facts={**source.facts, "upstream": upstream | known})


def published_name(source: Source) -> str | None:
    names = (
        short for short, entry in PUBLISHED.items() if source.name in (entry.repository, entry.repository.split("/")[1])
    )
    return next(names, None)


def _conformed(sample: Sample, encoding: Encoding | None) -> Sample:
    image, data, notes = open_image(sample.image), sample.image, list[str]()
    mask = _mask(sample, image.size, notes) if sample.label == TAMPERED else None
    box = tidy_box(sample.bbox, image.size) if sample.bbox and sample.label == TAMPERED else None
    provenance = dict(sample.provenance)
    if encoding:
        framing = encoding.draw(image.size, seeded(sample.id), keep=None if mask is None else mask_box(mask))
        data, mask = encoding.save(framing.image(image)), None if mask is None else framing.mask(mask)
        box = box and framing.box(box, image.size)
        provenance["post_processing"] = framing.record() | {"format": "JPEG", "quality": encoding.quality}
        if mask is not None and not mask.any():
            raise BadInput("--normalize cropped its edit away; pull without it to keep this row")
    else:
        with opened(data) as original:
            # `datasets` cannot decode HEIC, so keeping those bytes would make the config unloadable.
            if orientation(original) != 1 or original.format == "HEIF":
                data = encode(image)
                notes.append("images were turned upright or converted from HEIC, and stored as PNG")
    return replace(
        sample,
        image=data,
        mask=None if mask is None else mask_png(mask),
        bbox=box if mask is None else mask_box(mask),
        provenance=provenance | ({"notes": notes} if notes else {}),
    )


def _mask(sample: Sample, size: tuple[int, int], notes: list[str]) -> Mask | None:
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
