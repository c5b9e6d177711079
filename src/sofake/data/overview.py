"""Saying how a dataset was understood, before any long run depends on it."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tqdm import tqdm

from sofake.core.labels import TAMPERED
from sofake.core.records import Sample
from sofake.core.text import some, terminal_text
from sofake.data.annotations import doubts, marking_doubts
from sofake.data.parquet import RowGroup
from sofake.data.remote import HubFile
from sofake.data.source import ListedPart, Part, Source, read_samples, read_summaries, sample_name
from sofake.storage.configs import ConfigRecord

logger = logging.getLogger(__name__)

_MOST_GENERATORS = 20
_MOST_REMOTE_PARTS = 4
_MOST_CHECKED_ROWS = 200
_NO_MASK = "tampered rows have no mask, and are left out of the mask scores"


@dataclass
class _Tally:
    """What the rows seen so far hold."""

    labels: Counter[str] = field(default_factory=Counter)
    generators: Counter[str] = field(default_factory=Counter)
    paired: int = 0
    doubtful: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The names of the rows that each doubt holds for."""


def show_overview(source: Source, split: str | None = None) -> list[str]:
    """Log the rows by split, label and generator, the masks paired and unpaired, and the files passed over.

    Args:
        source: The dataset. Of one on the Hub, only the labels and masks of a few parts are fetched.
        split: The split that will be used, or None for all. Only its masks are looked at.

    Returns:
        The warnings that were logged, for a result to keep.
    """
    used = [source.pick_split(split)] if split else source.splits
    lines, warnings = [f"Read {source.name}{f' ({source.config})' if source.config else ''} as:"], []
    if source.description:
        lines += _described(source.description, used)
    for name in () if source.description else source.splits:
        if name in used or isinstance(source.files_of(name)[0], ListedPart):
            tally, extent = _survey(source, name, check_masks=name in used)
            lines += _split_lines(name, extent if name in used else " (not used)", tally)
            warnings += [f"{len(names)} {doubt}. The first is {names[0]}." for doubt, names in tally.doubtful.items()]
    if source.unpaired_masks:
        lines.append(f"  masks with no tampered image: {some(source.unpaired_masks, 'file')}")
    if source.passed_over:
        lines.append(f"  passed over: {some(source.passed_over, 'file')}")
    logger.info("%s", "\n".join(map(terminal_text, lines)))
    for warning in warnings:
        logger.warning("%s", terminal_text(warning))
    return warnings


def _described(record: ConfigRecord, used: list[str]) -> Iterator[str]:
    for name, entry in record.splits.items():
        yield f"  {name}{'' if name in used else ' (not used)'}: {_counts(entry.labels)}"
    if record.generators:
        yield f"  generators: {_counts(record.generators)}"
    yield from (f"  {count} {note}" for note, count in record.notes.items())


def _survey(source: Source, split: str, *, check_masks: bool) -> tuple[_Tally, str]:
    """A split's tally, and the words that say so if it covers only some of the rows."""
    tally, remaining = _Tally(), source.parts(split)
    first = next(remaining, None)
    if first is None:
        return tally, ""
    is_remote = isinstance(first, RowGroup) and isinstance(first.file, HubFile)
    parts = [first, *itertools.islice(remaining, _MOST_REMOTE_PARTS - 1 if is_remote else None)]
    for part in tqdm(parts, desc="Reading labels and masks", unit="part", leave=False, delay=2):
        for summary in read_summaries(part):
            tally.labels[summary.label if summary else "without a label"] += 1
            tally.generators.update([summary.generator] if summary and summary.generator else [])
        if check_masks and isinstance(part, ListedPart):
            _check_listed(part, tally)
        elif check_masks:
            _check_stored(part, tally, with_images=not is_remote)
    return tally, " (its first rows)" if next(remaining, None) else ""


def _check_listed(part: ListedPart, tally: _Tally) -> None:
    layout, annotated = part.layout, set()
    for row, (record, summary) in enumerate(zip(part.records, read_summaries(part), strict=True)):
        if summary is None or summary.label != TAMPERED:
            continue
        if layout.value(record, "mask") is None:
            tally.doubtful[_NO_MASK].append(layout.file_name(record) or part.name)
        else:
            tally.paired += 1
        if layout.value(record, "mask") is not None or layout.value(record, "bbox") is not None:
            annotated.add(row)
    _note_doubts(part, read_samples(part, annotated), tally)


def _check_stored(part: Part, tally: _Tally, *, with_images: bool) -> None:
    """Masks inside a table are all counted, and the first are looked at. An EXIF tag costs the whole image column."""
    layout, masks = part.layout, {}
    records = part.read(layout.columns_for("label", "mask"))
    for row, (record, summary) in enumerate(zip(records, read_summaries(part), strict=True)):
        if summary is None or summary.label != TAMPERED:
            continue
        mask = layout.value(record, "mask")
        if mask is None:
            tally.doubtful[_NO_MASK].append(f"{part.name}:{row}")
            continue
        tally.paired += 1
        if tally.paired <= _MOST_CHECKED_ROWS:
            masks[row] = mask
    if masks and with_images:
        _note_doubts(part, read_samples(part, masks), tally)
        return
    for row, mask in masks.items():
        for doubt in marking_doubts(mask, layout.mappings.mask_color):
            tally.doubtful[doubt].append(f"{part.name}:{row}")


def _note_doubts(part: Part, rows: Iterable[object], tally: _Tally) -> None:
    mappings = part.layout.mappings
    for row in rows:
        if isinstance(row, Sample):
            for doubt in doubts(row, mappings.mask_color, mappings.exif_frame):
                tally.doubtful[doubt].append(sample_name(row))


def _split_lines(name: str, extent: str, tally: _Tally) -> Iterator[str]:
    yield f"  {name}{extent}: {_counts(tally.labels)}"
    if tally.generators:
        yield f"    generators: {_counts(tally.generators)}"
    unpaired = len(tally.doubtful.get(_NO_MASK, ()))
    if tally.paired or unpaired:
        yield f"    masks: {tally.paired:,} paired, {unpaired:,} missing"


def _counts(counts: Mapping[str, int]) -> str:
    common = Counter(counts).most_common()
    shown = [f"{count:,} {name}" for name, count in common[:_MOST_GENERATORS]]
    more = len(common) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
