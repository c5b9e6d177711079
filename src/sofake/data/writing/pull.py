"""Bringing a source's rows into our schema."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from sofake.core.batching import batched
from sofake.core.errors import BadInput, SofakeError
from sofake.core.files import exclusive
from sofake.core.hashing import digest, seeded
from sofake.data.columns import ReadOptions
from sofake.data.levelling import Levelling
from sofake.data.readers.dispatch import open_source
from sofake.data.sampling import select_rows
from sofake.data.source import DatasetSource, Selection, sample_name
from sofake.data.versions import InputVersion
from sofake.data.writing.append import NewRowFilter
from sofake.data.writing.clusters import Clusters
from sofake.data.writing.existing_rows import levelling_of
from sofake.data.writing.job_inputs import JobInputs
from sofake.data.writing.local_copies import with_local_copies
from sofake.data.writing.splits import Shares, SplitShares, by_stored_split, split_by_group
from sofake.data.writing.staging import Staging
from sofake.data.writing.store import config_to_grow, finished_config
from sofake.imaging.boxes import Size, tidy_box
from sofake.imaging.images import encode, open_image, opened, orientation
from sofake.imaging.masks import Mask, fit_mask, mask_box, mask_png, mask_size, read_mask
from sofake.schema.labels import LABELS, TAMPERED
from sofake.schema.sample import Drop, DropReason, Sample
from sofake.storage.configs import ConfigRecord, Upstream
from sofake.storage.disk_dict import open_disk_dict
from sofake.storage.records import RecipeValues
from sofake.storage.shard_names import ShardName

logger = logging.getLogger(__name__)

_PARTS_IN_SHARD = 8
_HASHES_FILE = "perceptual_hashes.sqlite"

RowsBySplit = Mapping[str, Iterable[Selection]]


@dataclass(frozen=True)
class Pull:
    """What to take from a source, and what to do to each row. `sofake.pull` describes the settings."""

    source: DatasetSource
    read_options: ReadOptions = field(default_factory=ReadOptions)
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

    def rows(
        self, selection: Selection, new_rows: NewRowFilter | None = None, clusters: Clusters | None = None
    ) -> Iterator[Sample | Drop]:
        """The selected rows in our schema: upright, with binary masks at their image's size."""

        def conform(sample: Sample) -> Sample:
            licensed = replace(sample, license=sample.license or self.license or self.upstream.license)
            return _conformed(licensed, self.levelling)

        for sample in selection.samples():
            if isinstance(sample, Drop):
                yield sample
                continue
            try:
                row = new_rows.row(sample, conform) if new_rows else conform(sample)
            except BadInput as error:
                row = Drop(sample_name(sample), DropReason.UNREADABLE, str(error))
            if clusters and isinstance(row, Sample):
                row = clusters.settle(row)
            if row is not None:
                yield self.explain(row) if self.explain and isinstance(row, Sample) else row

    def install(self, dataset: Path, config: str, runs: Path, *, replace: bool, add: bool = False) -> ConfigRecord:
        """Write the rows as a config or add them to it, going on after the last finished shard. Returns its record."""
        fingerprint = digest(self.source.name, self.source.version, self.source.config, self._settings())
        inputs = self._inputs(runs / "data" / config)
        if record := finished_config(dataset, config, fingerprint, inputs, replace=replace, add=add):
            return record
        base = config_to_grow(dataset / config) if add else None
        job = self._like(base) if base else self
        staging = Staging(runs / "data" / config, base=base)
        with exclusive(staging.folder), open_disk_dict() as memo:
            staging.begin(fingerprint, inputs, restart=replace)
            new_rows = NewRowFilter(dataset / config, memo) if base else None
            with job._placed(staging, open_source(dataset, config) if base else None) as (splits, clusters):
                shards = job._stage(staging, splits, new_rows, clusters)
            return staging.make_config(shards, dataset / config, job._settings(), self.upstream)

    def _like(self, config: ConfigRecord) -> "Pull":
        """This pull, levelled and divided as the config's rows were."""
        levelling = levelling_of(config)
        if self.levelling and not levelling:
            raise SofakeError(
                f"The rows of '{config.config}' are not normalized, which would tell them from the new ones. "
                "Leave --normalize out, or pull everything again with it."
            )
        splits = self.splits
        if not (splits or self.split) and len(self.source.splits) == 1 and "splits" in config.recipe:
            splits = SplitShares.parse({"splits": config.recipe["splits"]}).splits
        return replace(self, levelling=levelling, splits=splits)

    @contextlib.contextmanager
    def _placed(self, staging: Staging, stored: DatasetSource | None) -> Iterator[tuple[RowsBySplit, Clusters | None]]:
        """The rows of each split to be written. Wherever we choose a row's split, its whole cluster goes with it."""
        chosen = self._chosen()
        divided = self._split_to_divide(chosen)
        can_leak = stored is not None and len({*stored.splits, *chosen}) > 1
        if divided is None and not can_leak:
            yield chosen, None
            return
        hashes_file = staging.folder / _HASHES_FILE
        if not hashes_file.exists():  # any shards that are staged were divided without regard to clusters
            for marker in list(staging.work.glob("*.done.json")):
                marker.unlink()
        movable = {
            name: list(with_local_copies(rows, staging.work / "fetched"))
            for name, rows in chosen.items()
            if stored or name == divided
        }
        with open_disk_dict(hashes_file) as hashes, contextlib.closing(Clusters(hashes)) as clusters:
            clusters.find([selection for rows in movable.values() for selection in rows], stored)
            splits: dict[str, list[Selection]] = defaultdict(list)
            for name, rows in movable.items():
                placed = by_stored_split(rows, clusters)
                free = placed.pop(None, [])
                dealt = {name: free}
                if self.splits and name == divided:
                    dealt = split_by_group(free, clusters, self.splits, self.seed, allow_empty=stored is not None)
                for split, selections in (*dealt.items(), *placed.items()):
                    splits[str(split)] += selections
            yield {**splits, **{name: rows for name, rows in chosen.items() if name not in movable}}, clusters

    def _stage(
        self, staging: Staging, splits: RowsBySplit, new_rows: NewRowFilter | None, clusters: Clusters | None
    ) -> list[str]:
        """Write each shard that is not there yet, and return the names of all."""
        shards = []
        with tqdm(desc=f"Pulling {staging.folder.name}", unit="row") as bar:
            for split, selections in (new_rows.by_split(splits) if new_rows else splits).items():
                room = self._room(staging.base, split)
                for number, batch in enumerate(batched(selections, _PARTS_IN_SHARD), staging.first_shard(split)):
                    shard = str(ShardName(split, number))
                    if not staging.is_done(shard):
                        rows = (row for selection in batch for row in self.rows(selection, new_rows, clusters))
                        staging.write(shard, rows if room is None else _at_most(room.copy(), rows))
                    if room is not None:
                        room.subtract(staging.staged(shard).labels)
                    shards.append(shard)
                    bar.update(sum(map(len, batch)))
        return shards

    def _room(self, config: ConfigRecord | None, split: str) -> Counter[str] | None:
        """For a larger sample of the config's only source, how many more rows of each class make `per_class`."""
        if config is None or self.per_class is None or self.splits or split not in config.splits:
            return None
        if any(not step.upstream or step.upstream.name != self.upstream.name for step in config.steps):
            return None
        return Counter({label: self.per_class - config.splits[split].labels.get(label, 0) for label in LABELS})

    def _settings(self) -> RecipeValues:
        settings: RecipeValues = {
            "split": self.split,
            "per_class": self.per_class,
            "seed": self.seed,
            "encoding": self.levelling and self.levelling.model_dump(mode="json"),
            "license": self.license,
            "explain": self.explain is not None,
            "columns": dict(self.read_options.columns),
            "label_map": dict(self.read_options.labels),
        }
        return settings | {"splits": self.splits} if self.splits else settings

    def _inputs(self, folder: Path) -> JobInputs:
        source = self.source
        conventions = {name: value for name, value in vars(self.read_options.conventions).items() if value}
        if source.inputs:
            return JobInputs(folder, self._settings() | conventions, source.inputs)
        return JobInputs(folder, self._settings() | conventions, lambda: [InputVersion(source.name, source.version)])

    def _chosen(self) -> RowsBySplit:
        """The rows to take from each of the source's own splits."""
        names = [self.source.pick_split(self.split)] if self.split else self.source.splits
        return {name: select_rows(self.source, name, self.per_class, self.seed) for name in names}

    def _split_to_divide(self, names: Collection[str]) -> str | None:
        """`splits` divides the only split, or else `train`."""
        if not self.splits:
            return None
        divided = next(iter(names)) if len(names) == 1 else "train"
        if divided not in names or any(name in self.splits for name in names if name != divided):
            raise SofakeError(
                f"{self.source.name} already has the splits {', '.join(names)}. Name the one to divide with --split."
            )
        return divided


def _at_most(room: Counter[str], rows: Iterable[Sample | Drop]) -> Iterator[Sample | Drop]:
    for row in rows:
        if isinstance(row, Sample):
            room[row.label] -= 1
        if isinstance(row, Drop) or room[row.label] >= 0:
            yield row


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
        provenance["notes"] = list(dict.fromkeys([*provenance.get("notes", ()), *notes]))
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
