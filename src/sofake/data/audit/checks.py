"""Shortcuts, leaks, duplicates and broken masks in any dataset that we can read."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sofake.core.errors import BadInput
from sofake.core.hashing import digest
from sofake.core.version import __version__
from sofake.data.audit.duplicates import hash_unless_flat
from sofake.data.audit.headers import header_features
from sofake.data.audit.leaks import LeakFinder
from sofake.data.audit.shortcuts import LIMIT, Shortcuts
from sofake.data.generators import generator_key
from sofake.data.source import DatasetSource, read_samples, sample_name
from sofake.imaging.boxes import Size, box_iou
from sofake.imaging.images import open_image, opened
from sofake.imaging.masks import fit_mask, mask_box, mask_size, read_mask
from sofake.schema.labels import FAKE, TAMPERED
from sofake.schema.sample import Drop, Sample
from sofake.storage.configs import AuditReport
from sofake.storage.disk_dict import DiskDict, open_disk_dict
from sofake.storage.records import Counts

_EXAMPLES_KEPT = 5
_FAULTS = {
    "unreadable": "rows cannot be read",
    "repeated_ids": "ids are repeated",
    "groups_across_splits": "rows share a group or a donor with another split",
    "duplicates_across_splits": "images look the same as one in another split",
    "mask_missing": "tampered rows have no mask",
    "mask_unreadable": "masks cannot be read",
    "mask_empty": "tampered rows have an empty mask",
    "mask_other_shape": "masks have another shape than their image",
    "mask_unexpected": "rows that are not tampered have a mask",
    "box_mismatch": "boxes do not fit their mask",
}
_REMARKS = {
    "duplicates": "images look the same as one of another group in their split",
    "mask_resized": "masks have another size than their image, and are resized when read",
    "mask_not_binary": "masks hold other values than 0 and 255, and are cut when read",
}


class _Inspection(NamedTuple):
    """What decoding a row shows, whatever the other rows are."""

    perceptual_hash: int | None
    """None for a flat image."""
    headers: list[float]
    mask_findings: list[str]


def audit_sources(
    sources: Mapping[str, DatasetSource], others: Mapping[str, Counts], split: str | None, cache: Path | None = None
) -> dict[str, AuditReport]:
    """A report for each config.

    Args:
        sources: The configs to read, by name.
        others: The generators of configs that are not being read.
        split: Read only this one.
        cache: A file that spares decoding the rows that an earlier audit saw.
    """
    leaks = LeakFinder()
    with open_disk_dict(cache) as inspections:
        reports = {config: _audit(config, source, split, leaks, inspections) for config, source in sources.items()}
    generators = {**others, **{config: report.generators for config, report in reports.items()}}
    in_set = set(map(generator_key, generators.get("set", ())))
    shared = sorted(name for name in generators.get("ood", ()) if generator_key(name) in in_set)
    for config in reports.keys() & {"set", "ood"} if shared else ():
        faults = [*reports[config].faults, f"`set` and `ood` share generators: {', '.join(shared)}."]
        reports[config] = reports[config].model_copy(update={"shared_generators": shared, "faults": faults})
    return reports


def with_stray_shards(report: AuditReport, strays: list[Path]) -> AuditReport:
    if not strays:
        return report
    fault = (
        f"{len(strays)} shards in its folder are no part of it, such as {strays[0].name}. "
        "Run the --add that was stopped again, or delete them."
    )
    return report.model_copy(update={"faults": [*report.faults, fault]})


def _audit(config: str, source: DatasetSource, split: str | None, leaks: LeakFinder, cache: DiskDict) -> AuditReport:
    counts: Counter[str] = Counter()
    examples: dict[str, list[str]] = defaultdict(list)
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    generators: Counter[str] = Counter()
    categories: Counter[str] = Counter()
    shortcuts, ungrouped = Shortcuts(), 0

    def count(kind: str, name: str) -> None:
        counts[kind] += 1
        if len(examples[kind]) < _EXAMPLES_KEPT:
            examples[kind].append(name)

    for part in tqdm(source.parts(split), desc=f"Auditing {config}", unit="part"):
        for sample in read_samples(part):
            if isinstance(sample, Drop) or (inspection := _inspect(sample, cache)) is None:
                count("unreadable", sample.name if isinstance(sample, Drop) else sample_name(sample))
                continue
            found = leaks.check(sample, inspection.perceptual_hash, f"{config}/{part.split}")
            for kind in (*found, *inspection.mask_findings):
                count(kind, sample_name(sample))
            shortcuts.add(sample, inspection.headers)
            labels[part.split][sample.label] += 1
            categories[sample.category or "unknown"] += 1
            generators.update([sample.generator] if sample.generator else [])
            ungrouped += sample.group == sample.id

    def sentences(texts: dict[str, str]) -> list[str]:
        return [f"{counts[kind]} {text}, such as {examples[kind][0]}." for kind, text in texts.items() if counts[kind]]

    report, faults, remarks = shortcuts.measure(), sentences(_FAULTS), sentences(_REMARKS)
    if report.shortcut_interval is None:
        remarks.append("Shortcuts are unchecked: that needs two classes, each in two groups.")
    elif report.shortcut_interval[0] > LIMIT:
        hint = "Level them with `sofake build` or `sofake pull --normalize`."
        if report.worst_feature == "bytes_per_pixel":
            hint = "One class has less detail than the rest: use sources that are alike in resolution and content."
        faults.append(
            f"File headers give the label away (AUROC {report.shortcut_auroc:.2f}), above all by "
            f"{report.worst_feature}. {hint}"
        )
    if ungrouped:
        remarks.append(f"Leakage is unchecked for {ungrouped} rows: their source photograph is unknown.")
    return AuditReport(
        **dict(report),
        rows=sum(split.total() for split in labels.values()),
        labels=labels,
        categories=dict(categories.most_common()),
        generators=dict(generators.most_common()),
        counts={kind: counts[kind] for kind in (*_FAULTS, *_REMARKS)},
        examples=examples,
        faults=faults,
        remarks=remarks,
        shared_generators=[],
    )


def _inspect(sample: Sample, cache: DiskDict) -> _Inspection | None:
    """None for a row that cannot be read."""
    key = digest(__version__, sample.image, sample.mask, sample.label, sample.bbox)
    if stored := cache.get(key):
        return _Inspection(*stored)
    try:
        image = open_image(sample.image)
    except BadInput:
        return None
    inspection = _Inspection(hash_unless_flat(image), header_features(sample.image), [*_check_mask(sample, image.size)])
    cache.add(key, inspection)
    return inspection


def _check_mask(sample: Sample, size: Size) -> Iterator[str]:
    if sample.mask is None:
        if sample.label == TAMPERED:
            yield "mask_missing"
        return
    problem = "mask_unreadable"
    try:
        stored = read_mask(sample.mask)
        if sample.label not in (TAMPERED, FAKE):
            if stored.any():
                yield "mask_unexpected"
            return
        problem = "mask_other_shape"
        box = mask_box(fit_mask(stored, size))
    except BadInput:
        yield problem
        return
    binary = True
    with contextlib.suppress(BadInput), opened(sample.mask) as image:  # a mask may be an array, and no image
        binary = image.mode == "1" or bool(np.isin(np.asarray(image), (0, 255)).all())
    checks = {
        "mask_empty": box is None and sample.label == TAMPERED,
        "mask_resized": mask_size(stored) != size,
        "mask_not_binary": not binary,
        "box_mismatch": box and sample.bbox and box_iou(box, sample.bbox) < 0.9,
    }
    yield from (kind for kind, found in checks.items() if found)
