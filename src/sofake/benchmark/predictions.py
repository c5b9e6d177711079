"""Predictions that were made elsewhere, matched to a dataset's rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sofake.benchmark.outcomes import CLEAN, NO_PREDICTION, Outcome, Outcomes, Skipped, reference_of, skipped
from sofake.core.boxes import Frame, Size
from sofake.core.errors import BadInput, SofakeError
from sofake.core.images import open_image
from sofake.core.labels import FAKE, FULL_SYNTHETIC, TAMPERED
from sofake.core.masks import Mask, is_same_shape, mask_size, read_heat, read_mask, resize_mask
from sofake.core.records import Drop, Sample
from sofake.core.text import some
from sofake.core.verdicts import HeatMap, Verdict
from sofake.data.annotations import (
    EXIF_FRAMES,
    STORED,
    frame_doubt,
    orientation_of,
    stored_size,
    upright_box,
    upright_map,
)
from sofake.data.layout import check_choice
from sofake.data.prediction_files import Predicted, PredictionFile
from sofake.data.source import read_summaries, sample_name
from sofake.data.tables import COMMAS
from sofake.metrics.inputs import cut_heat

_NO_FRAME = "boxes stand in answers that do not say their frame, and are not scored. Name it with --box-frame"
_OTHER_SHAPE = (
    "masks have another shape than their image, and count as empty. "
    "If they are at the model's own size, pass --stretch-masks"
)


def _plain(name: str) -> str:
    """A name without what spreadsheets and macOS change in it: 12 becomes 12.0, and accents are split off."""
    return unicodedata.normalize("NFC", re.sub(r"^(\d+)\.0$", r"\1", name))


class _Matcher:
    """Finds each row's prediction, and counts how often each was used."""

    def __init__(self, entries: Mapping[str, Predicted]) -> None:
        self._entries = entries
        self.uses = Counter(dict.fromkeys(entries, 0))
        self.missing: list[str] = []
        # `sofake detect` names files by the path it was given, so any tail of a path will do where it is unique.
        self.by_tail: dict[str, list[str]] = {}
        for name in entries:
            folders = name.replace("\\", "/").split("/")
            for start in range(len(folders)):
                self.by_tail.setdefault(_plain("/".join(folders[start:])), []).append(name)

    def find(self, sample: Sample) -> Predicted | None:
        names = (sample.id, sample.provenance.get("upstream_id", ""), sample.provenance.get("file") or "")
        exact = [name for name in names if name in self._entries][:1]
        found = exact or next((self.by_tail[name] for name in map(_plain, names) if name in self.by_tail), [])
        if len(found) != 1:
            self.missing.append(sample_name(sample))
            return None
        self.uses[found[0]] += 1
        return self._entries[found[0]]


@dataclass(frozen=True)
class Predictions:
    path: Path
    label_map: Mapping[str, str]
    box_frame: Frame | None = None
    heat_maps: bool = False
    two_class: bool = False
    stretch_masks: bool = False
    comma: str | None = None
    exif_frame: str | None = None

    def __post_init__(self) -> None:
        check_choice(self.comma, COMMAS)
        check_choice(self.exif_frame, EXIF_FRAMES)

    def score(self, outcomes: Outcomes) -> list[str]:
        """Write the outcomes, and return what the user should be told."""
        two_class = self.two_class or _is_two_class(outcomes)
        predictions, notes = PredictionFile(self.path, self.label_map, two_class, self.comma).read()
        matcher, doubts = _Matcher(predictions), Counter[str]()
        for piece in tqdm(outcomes.pieces, desc="Scoring", unit="part"):
            outcomes.write(piece, CLEAN, (self._outcome(row, matcher, outcomes, doubts) for row in piece.samples()))
        if unknown := [name for name, count in matcher.uses.items() if count == 0]:
            raise SofakeError(
                f"{self.path} has {some(unknown, 'unknown id')}. Check --config and --split, or remove them."
            )
        if shared := [name for name, count in matcher.uses.items() if count > 1]:
            raise SofakeError(
                f"In {self.path}, several rows of the dataset match {some(shared, 'name')}. Use the rows' ids."
            )
        missing = [f"No prediction for {some(matcher.missing, 'row')}. They count as wrong."] if matcher.missing else []
        return [*missing, *notes, *(f"{count} predicted {doubt}." for doubt, count in doubts.items())]

    def _outcome(
        self, row: Sample | Drop, matcher: _Matcher, outcomes: Outcomes, doubts: Counter[str]
    ) -> Outcome | Skipped:
        if isinstance(row, Drop):
            matcher.uses.update(matcher.by_tail.get(_plain(row.name), ()))
            return skipped(row.name, row.detail)
        predicted = matcher.find(row)
        try:
            size = open_image(row.image).size
        except BadInput as error:
            return skipped(sample_name(row), error)
        verdict = self._verdict(predicted, row, size, doubts) if predicted else Verdict(error=NO_PREDICTION)
        return outcomes.scored(row, reference_of(row, size), verdict, CLEAN)

    def _verdict(self, predicted: Predicted, row: Sample, size: Size, doubts: Counter[str]) -> Verdict:
        """The prediction in the upright image's pixels. Its label and score count whatever becomes of its mask."""
        verdict = predicted.entry.verdict(self.box_frame, size)
        if predicted.entry.framed_box and self.box_frame is None and not verdict.warnings:
            doubts[_NO_FRAME] += 1
        if predicted.mask is None and predicted.heat_map is None and verdict.bbox is None:
            return verdict
        turn = orientation_of(row.image)
        if turn != 1 and self.exif_frame is None:
            doubts[frame_doubt("--predicted-exif-frame")] += 1
        if self.exif_frame != STORED:
            turn = 1
        if turn != 1:
            stored_box = predicted.entry.verdict(self.box_frame, stored_size(size, turn)).bbox
            verdict = replace(verdict, bbox=stored_box and upright_box(stored_box, turn, size))
        try:
            mask, heat = self._region(predicted, turn)
        except BadInput as error:
            return replace(verdict, error=f"its mask: {error}")
        if mask is None:
            return replace(verdict, mask=None if heat is None else cut_heat(heat, size), heat=heat)
        if is_same_shape(mask_size(mask), size):
            return replace(verdict, mask=mask, heat=heat)
        if self.stretch_masks:
            return replace(verdict, mask=resize_mask(mask, size) if heat is None else cut_heat(heat, size), heat=heat)
        doubts[_OTHER_SHAPE] += 1
        return replace(verdict, mask=np.zeros(size[::-1], dtype=bool))

    def _region(self, predicted: Predicted, turn: int) -> tuple[Mask | None, HeatMap | None]:
        """The row's mask and heat map, upright and at their own sizes."""
        mask = heat = None
        if predicted.mask is not None:
            mask = upright_map(read_mask(predicted.mask, heat_map=self.heat_maps), turn)
            heat = read_heat(predicted.mask, heat_map=self.heat_maps)
        if predicted.heat_map is not None:
            heat = read_heat(predicted.heat_map)
            if heat is None:
                raise BadInput("a heat map holds probabilities from 0 to 1; apply a sigmoid first")
        return mask, None if heat is None else upright_map(heat, turn)


def _is_two_class(outcomes: Outcomes) -> bool:
    """Whether the dataset lacks one of the two kinds of forgery, so that `fake` says all there is to say."""
    labels: set[str] = set()
    for piece in outcomes.pieces:
        labels.update(summary.label for summary in read_summaries(piece.part) if summary)
        if FAKE in labels or labels >= {FULL_SYNTHETIC, TAMPERED}:
            return FAKE in labels
    return True
