"""What the `evaluate` modules share."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sofake.core.boxes import Frame, read_frame
from sofake.core.errors import SofakeError
from sofake.metrics.comparison import Comparison, compare
from sofake.metrics.embedding import MODEL
from sofake.metrics.scores import KEYS, METRIC_VERSION, Scores, summarise
from sofake.metrics.table import tabulate

logger = logging.getLogger(__name__)

_END = object()
_USAGE = """
Args:
    predictions, references: labels, raw model answers, or dicts with `label` and any of `scores`, `bbox`, `mask`,
        `explanation` and `image`. Integer labels are 0 real, 1 full_synthetic, 2 tampered.
    box_frame: the side, or the width and height, of the frame that boxes in raw answers are written in;
        or "pixels" for each image's own.
    heat_maps: read integer predicted masks as probabilities from 0 to 255. `add` and `add_batch` take it too.
    two_class: accept the label `fake`, and return only the scores that do not need three classes.
    css_model: the text embedder, or None to leave `css` out.
Returns:
    A flat dict of scores from 0 to 1, with None where one is undefined. `explanation_claims` is a count.
"""


class Scoring:
    """A mixin for `evaluate.Metric`.

    `evaluate` fixes its schema from the first row and keeps every row until `compute`. So each pair is compared as it
    is added, and only the comparison is stored, as JSON.
    """

    parts: tuple[str, ...] = tuple(KEYS)

    def add(self, *, prediction: Any = None, reference: Any = None, heat_maps: bool = False, **named: Any) -> None:
        """Add one prediction and its reference."""
        pair = [named.pop("predictions", prediction)], [named.pop("references", reference)]
        self.add_batch(predictions=pair[0], references=pair[1], heat_maps=heat_maps, **named)

    def add_batch(self, *, predictions: Iterable[Any], references: Iterable[Any], heat_maps: bool = False) -> None:
        """Add predictions and their references. Any iterables will do. If one row is refused, none is added."""
        stored = []
        for prediction, reference in itertools.zip_longest(predictions, references, fillvalue=_END):
            if prediction is _END or reference is _END:
                raise SofakeError("There are not as many predictions as references. Give one for each.")
            stored.append(compare(prediction, reference, heat_maps=heat_maps).to_json())
        super().add_batch(predictions=stored, references=[""] * len(stored))  # type: ignore[misc]

    def compute(
        self, *, predictions: Any = None, references: Any = None, heat_maps: bool = False, **options: Any
    ) -> Any:
        """Score what was added, and what is passed."""
        if predictions is not None and references is not None:
            self.add_batch(predictions=predictions, references=references, heat_maps=heat_maps)
        elif predictions is not None or references is not None:
            raise SofakeError("Pass both predictions and references.")
        elif heat_maps:
            raise SofakeError("Masks are cut as they are added. Pass heat_maps=True to `add` or `add_batch`.")
        return super().compute(**options)  # type: ignore[misc]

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
        notes: Counter[str] = Counter()

        def comparisons() -> Iterator[Comparison]:
            for stored in predictions:
                comparison = Comparison.from_json(stored)
                notes.update(comparison.notes)
                yield comparison

        embedder = css_model if "explanation" in self.parts else None
        table = tabulate(comparisons(), box_frame=read_frame(box_frame), css_model=embedder)
        if table["two_class"].any() and not two_class:
            raise SofakeError(
                "The label 'fake' does not say whether an image is fully synthetic or tampered. "
                "Pass two_class=True for the real-against-fake scores."
            )
        for note, count in notes.items():
            logger.warning("%d %s.", count, note)
        scores = summarise(table)
        return {key: scores[key] for part in self.parts for key in KEYS[part]}
