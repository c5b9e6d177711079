"""Predictions that were made elsewhere, matched to a dataset's rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from tqdm import tqdm

from sofake.benchmark.outcomes import CLEAN, Outcome, Outcomes, Skipped, reference_of, skipped
from sofake.benchmark.predictions.table import RENAME_LABEL, PredictionFile
from sofake.core.errors import BadInput, SofakeError
from sofake.core.text import some
from sofake.data.source import read_summaries, sample_name
from sofake.imaging.conventions import STORED, Conventions
from sofake.imaging.images import open_image
from sofake.imaging.masks import MaskPicture
from sofake.imaging.placement import Canvas
from sofake.metrics.parsing import RawPrediction, read_heat_map
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, TAMPERED, may_be_same
from sofake.schema.sample import Drop, Sample
from sofake.schema.verdicts import Problem, Verdict

_FEWEST_TELLING_ROWS = 10
"""On fewer, it is no surprise that a detector makes no mistake."""


def _plain(name: str) -> str:
    """A name without what spreadsheets and macOS change in it: 12 becomes 12.0, and accents are split off."""
    return unicodedata.normalize("NFC", re.sub(r"^(\d+)\.0$", r"\1", name))


class _Matcher:
    """Finds each row's prediction, and counts how often each was used."""

    def __init__(self, predictions: Mapping[str, RawPrediction]) -> None:
        self._predictions = predictions
        self.uses = Counter(dict.fromkeys(predictions, 0))
        self.missing: list[str] = []
        # `sofake detect` names files by the path it was given, so any tail of a path will do where it is unique.
        self.by_tail: dict[str, list[str]] = {}
        for name in predictions:
            folders = name.replace("\\", "/").split("/")
            for start in range(len(folders)):
                self.by_tail.setdefault(_plain("/".join(folders[start:])), []).append(name)

    def find(self, sample: Sample) -> RawPrediction | None:
        names = (sample.id, sample.provenance.get("upstream_id", ""), sample.provenance.get("file") or "")
        exact = [name for name in names if name in self._predictions][:1]
        found = exact or next((self.by_tail[name] for name in map(_plain, names) if name in self.by_tail), [])
        if len(found) != 1:
            self.missing.append(sample_name(sample))
            return None
        self.uses[found[0]] += 1
        return self._predictions[found[0]]


def score_file(file: PredictionFile, conventions: Conventions, outcomes: Outcomes) -> list[str]:
    """Write the outcomes, and return what the user should be told."""
    file = replace(file, two_class=file.two_class or _is_two_class(outcomes))
    predictions, notes, supposed_confidence = file.read()
    matcher = _Matcher(predictions)
    for chunk in tqdm(outcomes.chunks, desc="Scoring", unit="part"):
        outcomes.write(chunk, CLEAN, (_outcome(row, matcher, conventions, outcomes) for row in chunk.samples()))
    if unknown := [name for name, count in matcher.uses.items() if count == 0]:
        raise SofakeError(f"{file.path} has {some(unknown, 'unknown id')}. Check --config and --split, or remove them.")
    if shared := [name for name, count in matcher.uses.items() if count > 1]:
        raise SofakeError(
            f"In {file.path}, several rows of the dataset match {some(shared, 'name')}. Use the rows' ids."
        )
    if supposed_confidence and _is_suspiciously_right(outcomes):
        raise SofakeError(
            f"In {file.path}, `label` is right on every row, though `{supposed_confidence}` does not tell real "
            f"from fake, so it may hold the true labels. {RENAME_LABEL}"
        )
    review = outcomes.review(conventions)
    if conventions.exif_frame is None and review.survey.shown_exif_frame() == STORED:
        return score_file(file, replace(conventions, exif_frame=STORED), outcomes)
    missing = [f"No prediction for {some(matcher.missing, 'row')}. They count as wrong."] if matcher.missing else []
    return [*missing, *notes, *review.survey.check(), *review.blank_notes()]


def _outcome(row: Sample | Drop, matcher: _Matcher, conventions: Conventions, outcomes: Outcomes) -> Outcome | Skipped:
    if isinstance(row, Drop):
        matcher.uses.update(matcher.by_tail.get(_plain(row.name), ()))
        return skipped(row.name, row.detail)
    prediction = matcher.find(row)
    try:
        open_image(row.image)  # a row that `eval` could not show a detector is left out here too
        canvas = Canvas.of(row.image)
    except BadInput as error:
        return skipped(sample_name(row), error)
    verdict = _verdict(prediction, canvas, conventions) if prediction else Verdict(error=Problem.NO_PREDICTION)
    return outcomes.score(row, reference_of(row, canvas.size), verdict, CLEAN)


def _verdict(prediction: RawPrediction, canvas: Canvas, conventions: Conventions) -> Verdict:
    """The prediction on the upright image. Its label and score count whatever becomes of its mask."""
    try:
        mask = None if prediction.mask is None else MaskPicture.read(prediction.mask)
        heat = None if prediction.heat is None else read_heat_map(prediction.heat)
    except BadInput as error:
        without_mask = replace(prediction, mask=None, heat=None).verdict(canvas, conventions)
        return replace(without_mask, error=f"its mask: {error}")
    return replace(prediction, mask=mask, heat=heat).verdict(canvas, conventions)


def _is_suspiciously_right(outcomes: Outcomes) -> bool:
    """Whether many rows have a predicted label, and not one of them is wrong."""
    right = 0
    for outcome in outcomes.read(Outcome):
        predicted, true = outcome.comparison.predicted.label, outcome.comparison.true.label
        if predicted is None or true is None:
            continue
        if not may_be_same(predicted, true):
            return False
        right += 1
    return right >= _FEWEST_TELLING_ROWS


def _is_two_class(outcomes: Outcomes) -> bool:
    """Whether the dataset lacks one of the two kinds of forgery, so that `fake` says all there is to say."""
    labels: set[str] = set()
    for chunk in outcomes.chunks:
        labels.update(summary.label for summary in read_summaries(chunk.part) if summary)
        if FAKE in labels or labels >= {FULL_SYNTHETIC, TAMPERED}:
            return FAKE in labels
    return True
