"""What the `evaluate` modules share."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from sofake.core.errors import SofakeError, suggest
from sofake.imaging.boxes import Frame, read_frame
from sofake.imaging.conventions import PREDICTED_OPTIONS, UPRIGHT, Conventions, ConventionSurvey, Cue, OptionNames
from sofake.metrics.comparison import Comparison, compare_masks, place_boxes
from sofake.metrics.explanation.embedding import MODEL
from sofake.metrics.pairing import pair_rows
from sofake.metrics.review import PredictionReview
from sofake.metrics.scores import KEYS, METRIC_VERSION, Scores, summarise
from sofake.metrics.table import leave_regions_out, tabulate

logger = logging.getLogger(__name__)

_USAGE = """
Args:
    predictions, references: labels, raw model answers, or dicts with `label` and any of `scores`, `bbox`, `mask`,
        `explanation` and `image`. Integer labels are 0 real, 1 full_synthetic, 2 tampered.
    box_frame: the side, or the width and height, of the frame that predicted boxes and raw answers are written in;
        or "pixels" for each image's own.
    two_class: accept the label `fake`, and return only the scores that do not need three classes.
    css_model: the text embedder, or None to leave `css` out.

    The rest say how regions are drawn, and are needed only where a refusal names one. Masks are read as they are
    added, so `add` and `add_batch` take them too.
    mask_color, predicted_mask_color: what marks the edit: "white", "black", "red", "green", "blue" or "nonzero".
    exif_frame, predicted_exif_frame: "upright" or "stored", for a photograph that EXIF turns.
    reference_box_frame: as `box_frame`, for the references' `bbox`.
    heat_maps: predicted masks of integers are probabilities.
    stretch_masks: stretch predicted masks even if they have the shape of their image turned sideways.
Returns:
    A flat dict of scores from 0 to 1, with None where one is undefined. `explanation_claims` is a count.
"""
_SCORING_OPTIONS = ("box_frame", "two_class", "css_model")
_TRUE_NAMES = OptionNames("keyword", {"box_frame": "reference_box_frame"})
_PREDICTED_NAMES = OptionNames("keyword", PREDICTED_OPTIONS)


@dataclass(frozen=True)
class _MaskOptions:
    """The options that have to be known when a row is added."""

    mask_color: str | None = None
    exif_frame: str | None = None
    reference_box_frame: int | Frame | None = None
    predicted_mask_color: str | None = None
    predicted_exif_frame: str | None = None
    heat_maps: bool = False
    stretch_masks: bool = False

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "_MaskOptions":
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            if name in _SCORING_OPTIONS:
                raise SofakeError(f"`{name}` is an option of `compute`. Pass it there.")
            raise SofakeError(f"There is no option '{name}'. {suggest(name, [*known, *_SCORING_OPTIONS])}")
        return cls(**given)

    def of_references(self) -> Conventions:
        return Conventions(self.mask_color, self.exif_frame, read_frame(self.reference_box_frame))

    def of_predictions(self, box_frame: int | Frame | None = None) -> Conventions:
        color, frame = self.predicted_mask_color, self.predicted_exif_frame
        return Conventions(color, frame, read_frame(box_frame), self.heat_maps, self.stretch_masks)

    def followed_by(self, later: "_MaskOptions") -> "_MaskOptions":
        """With the options of a later call, which may confirm how the rows so far were read, but not change it."""
        given = {name: value for name, value in vars(later).items() if value}
        for name, value in given.items():
            confirms = not getattr(self, name) and (value in ("white", UPRIGHT, "pixels") or name == "stretch_masks")
            if value != getattr(self, name) and not confirms:
                raise SofakeError(
                    f"Masks are read as they are added, and these were added without {name}={value!r}. "
                    "Load the metric again, and pass that to `add` or `add_batch`."
                )
        return replace(self, **given)


class Scoring:
    """A mixin for `evaluate.Metric`.

    `evaluate` fixes its schema from the first row and keeps every row until `compute`. So each pair is compared as it
    is added, and only the comparison is stored, as JSON.
    """

    parts: tuple[str, ...] = tuple(KEYS)
    _mask_options = _MaskOptions()
    _added = 0
    _rows_being_scored: Iterable[str] = ()

    def add(self, *, prediction: Any = None, reference: Any = None, **options: Any) -> None:
        """Add one prediction and its reference."""
        prediction, reference = options.pop("predictions", prediction), options.pop("references", reference)
        self.add_batch(predictions=[prediction], references=[reference], **options)

    def add_batch(self, *, predictions: Iterable[Any], references: Iterable[Any], **options: Any) -> None:
        """Add predictions and their references. Any iterables will do. If one row is refused, none is added."""
        mask_options = self._with_options(options)
        conventions = mask_options.of_predictions(), mask_options.of_references()
        pairs = pair_rows(predictions, references)
        self._store([compare_masks(*pair, *conventions).to_json() for pair in pairs], mask_options)

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> Any:
        """Score what was added, and what is passed. If that is refused, what was added is kept."""
        scoring_options = {name: options.pop(name) for name in _SCORING_OPTIONS if name in options}
        added_before, options_before = self._added, self._mask_options
        if (predictions is None) != (references is None):
            raise SofakeError("Pass both predictions and references.")
        if predictions is None:
            self._mask_options = self._with_options(options)
        else:
            self.add_batch(predictions=predictions, references=references, **options)
        try:
            scores = super().compute(**scoring_options)  # type: ignore[misc]
        except BaseException:
            # `evaluate` has closed its file of rows, and the next call would begin an empty one.
            kept = list(self._rows_being_scored)[:added_before]
            self._forget()
            if kept:
                self._store(kept, options_before)
            raise
        self._forget()
        return scores

    def _with_options(self, given: dict[str, Any]) -> _MaskOptions:
        later = _MaskOptions.parse(given)
        return self._mask_options.followed_by(later) if self._added else later

    def _store(self, comparisons: list[str], options: _MaskOptions) -> None:
        super().add_batch(predictions=comparisons, references=[""] * len(comparisons))  # type: ignore[misc]
        self._added += len(comparisons)
        self._mask_options = options

    def _forget(self) -> None:
        self._added, self._mask_options, self._rows_being_scored = 0, _MaskOptions(), ()

    def _info(self) -> Any:
        import datasets
        import evaluate

        return evaluate.MetricInfo(
            description=f"So-Fake scores for {', '.join(self.parts)}. Metric version {METRIC_VERSION}.",
            citation="Huang et al., So-Fake, arXiv:2505.18660",
            inputs_description=_USAGE,
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        box_frame: int | Frame | None = None,
        two_class: bool = False,
        css_model: str | None = MODEL,
    ) -> Scores:
        self._rows_being_scored = predictions
        of_predictions = self._mask_options.of_predictions(box_frame)
        of_references = self._mask_options.of_references()
        review = PredictionReview(of_predictions, _PREDICTED_NAMES)
        true_survey = ConventionSurvey("true", of_references, _TRUE_NAMES)
        notes: Counter[str] = Counter()
        rows_in_either_frame: list[int] = []

        def comparisons() -> Iterator[Comparison]:
            for number, stored in enumerate(predictions):
                comparison = place_boxes(Comparison.from_json(stored), of_predictions, of_references)
                review.add(comparison, f"row {number}")
                true_survey.add(comparison.true.cues, f"row {number}")
                notes.update(comparison.notes)
                if Cue.EITHER_FRAME in comparison.true.cues:
                    rows_in_either_frame.append(number)
                yield comparison

        table = tabulate(comparisons(), css_model=css_model if "explanation" in self.parts else None)
        if table["two_class"].any() and not two_class:
            raise SofakeError(
                "The label 'fake' does not say whether an image is fully synthetic or tampered. "
                "Pass two_class=True for the real-against-fake scores."
            )
        remarks = [*review.blank_notes(), *(f"{count} {note}." for note, count in notes.items())]
        if self.parts != ("detection",):
            remarks += true_survey.check()
        if "localization" in self.parts:
            remarks += review.survey.check()
        if of_references.exif_frame is None and true_survey.shown_exif_frame() is None:
            leave_regions_out(table, rows_in_either_frame)
        for remark in remarks:
            logger.warning("%s", remark)
        scores = summarise(table)
        return {key: scores[key] for part in self.parts for key in KEYS[part]}
