"""A last look over all the comparisons, for what no single one shows."""

from collections.abc import Iterator

from sofake.imaging.conventions import Conventions, ConventionSurvey, OptionNames
from sofake.metrics.comparison import Comparison
from sofake.metrics.scores import gives_chances

_MOST_NAMED = 3


class PredictionReview:
    """How a detector draws its regions, and which rows it gave no probability."""

    def __init__(self, conventions: Conventions, names: OptionNames) -> None:
        self.survey = ConventionSurvey("predicted", conventions, names)
        self._readable = self._blank = 0
        self._blank_rows: list[str] = []

    def add(self, comparison: Comparison, row_name: str) -> None:
        self.survey.add(comparison.predicted.cues, row_name)
        if comparison.predicted.label is None:
            return
        self._readable += 1
        if comparison.forged is None:
            self._blank += 1
            self._blank_rows = [*self._blank_rows, row_name][:_MOST_NAMED]

    def blank_notes(self) -> Iterator[str]:
        if self._blank in (0, self._readable):
            return
        fate = "They get the worst there is"
        if not gives_chances(self._readable - self._blank, self._readable):
            fate = "They are most of the rows, so `auroc` and its like are left out"
        yield f"{self._blank:,} predictions have no probability, such as {', '.join(self._blank_rows)}. {fate}."
