"""Reading a table of predictions, as `sofake detect` or another tool wrote it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from sofake.benchmark.predictions import label_column
from sofake.benchmark.predictions.label_column import LabelAndScore, LabelAndScores, ScoreMeaning, scored_class
from sofake.core.config import load_json
from sofake.core.errors import SofakeError, check_choice
from sofake.data.columns import TableRow
from sofake.data.readers.parquet import class_names
from sofake.data.readers.tables import COMMAS, beside, read_number, read_table, refuse_repeats
from sofake.imaging.boxes import CORNERS
from sofake.metrics.parsing import HEAT_KEYS, RawPrediction, parse_prediction
from sofake.schema.labels import FAKE, LABELS, is_mapped, known_label, may_be_same, read_label

_IDS = ("id", "path", "file", "filename", "file_name", "image", "image_path", "img_id")
_PREDICTIONS = (
    *("predicted_label", "prediction", "pred", "pred_label", "predicted_class", "pred_class", "predicted"),
    *("predictions", "preds", "y_pred", "y_hat"),
)
_LABELS = (*_PREDICTIONS, "label")
"""In order of preference: beside one of the others, `label` is the true label."""
_TRUTHS = ("gt", "gt_label", "ground_truth", "truth", "true_label", "target", "y_true", "actual")
_REPLIES = ("answer", "response", "reply", "completion", "output", "model_output", "verdict", "result")
_VERDICT_FIELDS = {"uncertain", "error"}
"""What marks the files of `sofake detect` and `eval`, whose label may rest on more than the scores."""
_PROB_FAKE = "prob_fake"
_FORGED_CHANCES = (_PROB_FAKE, "p_fake", "fake_prob", "fake_probability", "fake_score")
_CHANCES = ("probability", "prob", "score")
"""Beside a label, one of these may just as well be the confidence in that label."""
_OTHER_SCORES = re.compile(
    r"((y|pred|predicted|model|anomaly|forgery|ai)_)?(score|logit|prob|proba|probability)s?|output"
)
_DOTTED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"0,\d+|[\d.]+,(\d{1,2}|\d{4,})")
_FRACTION = re.compile(r"\d*[.,]\d*[1-9]\d*(e-\d+)?|\d([.,]\d*)?e-\d+|[\d.,]+ ?%", re.IGNORECASE)
RENAME_LABEL = "If it does, rename it `true_label`. If it holds the detector's, rename it `prediction`."


class ReadPredictions(NamedTuple):
    by_name: dict[str, RawPrediction]
    """By the id or file name that each gives. Their masks and heat maps are not read yet."""
    notes: list[str]
    """What the user should know of the reading."""
    supposed_confidence: str | None
    """A column that fits `label` only as the confidence in it. A poor detector's scores beside the truth do so too."""


@dataclass(frozen=True)
class PredictionFile:
    """A file of predictions, and what its user said of it."""

    path: Path
    label_map: Mapping[str, str] = field(default_factory=dict)
    two_class: bool = False
    """Whether the label `fake` will do."""
    comma: str | None = None
    """What a comma means in a number such as `1,234`: `decimal` or `thousands`."""

    def __post_init__(self) -> None:
        check_choice(self.comma, COMMAS)

    def read(self) -> ReadPredictions:
        records = list(read_table(self.path, _IDS, unnamed=("path", "prediction")))
        if not records:
            raise SofakeError(f"{self.path} holds no predictions.")
        self._check_points(records)
        _fill_in(records)
        self._name_classes(records)
        self._find_chances_among_labels(records)
        supposed_confidence = None
        if _label_may_be_true(records):
            self._check_labels_are_predictions(records)
            supposed_confidence = self._supposed_confidence(records)
        notes = self._settle_chances(records)
        predictions = []
        for number, record in enumerate(records, start=1):
            try:
                predictions.append((_name(record), self._prediction(record)))
            except (SofakeError, ValueError, TypeError, RecursionError) as error:
                raise SofakeError(f"{self.path}, row {number}: {error}") from error
        refuse_repeats(self.path, ((None, name) for name, _ in predictions))
        return ReadPredictions(dict(predictions), notes, supposed_confidence)

    def _check_points(self, records: list[TableRow]) -> None:
        """Among decimal commas, the point in a corner such as `2.000` may well separate thousands."""
        corners = (record.get(corner) for record in records for corner in CORNERS)
        dotted = next((cell for cell in corners if isinstance(cell, str) and _DOTTED.fullmatch(cell)), None)
        cells = (cell for record in records for cell in record.values() if isinstance(cell, str))
        if self.comma is None and dotted and any(map(_DECIMAL_COMMA.fullmatch, cells)):
            raise SofakeError(
                f"{self.path} has decimal commas, so {dotted!r} could be {dotted.replace('.', '')}. "
                "If it is, pass --comma decimal. Otherwise write all its numbers in one way."
            )

    def _name_classes(self, records: list[TableRow]) -> None:
        for column, names in class_names(self.path).items():
            unmapped = {number: name for number, name in enumerate(names) if not is_mapped(number, self.label_map)}
            for record in records if column in _LABELS else ():
                record[column] = unmapped.get(record[column], record[column])

    def _find_chances_among_labels(self, records: list[TableRow]) -> None:
        """A column of predictions that holds fractions is one of chances, in which 0 and 1 are chances too."""
        labels = map(_label, records)
        if any(_FRACTION.fullmatch(str(label)) and not is_mapped(label, self.label_map) for label in labels):
            for record in records:
                record[_PROB_FAKE] = _label(record)
                for column in _LABELS:
                    record.pop(column, None)

    def _check_labels_are_predictions(self, records: list[TableRow]) -> None:
        """Refuse a `label` that the detector's other output contradicts: it may be the truth, and score perfectly."""
        if contradicting := self._contradicting_reply(records) or self._contradicting_scores(records):
            raise SofakeError(
                f"In {self.path}, `label` does not follow from {contradicting}, so it may hold the true labels. "
                + RENAME_LABEL
            )

    def _supposed_confidence(self, records: list[TableRow]) -> str | None:
        if any(record.get("answer") or _class_scores(record) for record in records):  # these bear the labels out
            return None
        for column in _score_columns(records):
            if scored := self._scored(records, column):
                is_confidence = label_column.score_meaning(scored) == ScoreMeaning.CONFIDENCE
                return column if is_confidence and not label_column.separate_the_classes(scored) else None
        return None

    def _contradicting_reply(self, records: list[TableRow]) -> str | None:
        for label, record in self._labelled(records):
            for column in _REPLIES:
                if not isinstance(record.get(column), str) or _number(record[column]) is not None:
                    continue
                said = parse_prediction(record[column]).label
                if said is None and column != "answer":  # the others may hold anything
                    continue
                if said is None or not may_be_same(said, label):
                    return f"`{column}`"
        return None

    def _contradicting_scores(self, records: list[TableRow]) -> str | None:
        """The names of the most explicit columns of scores, unless the labels follow from them."""
        rows = [LabelAndScores(label, _class_scores(record)) for label, record in self._labelled(records)]
        if rows := [row for row in rows if row.scores]:
            names = [f"`{column}`" for column in records[0] if column == "scores" or scored_class(column)]
            return None if label_column.follow_from_class_scores(rows) else " and ".join(names)
        for column in _score_columns(records):
            if scored := self._scored(records, column):
                return None if label_column.score_meaning(scored) else f"`{column}`"
        return None

    def _labelled(self, records: list[TableRow]) -> Iterator[tuple[str, TableRow]]:
        """The rows that give a class, each with that class. A label that is unknown is refused later, with its row."""
        for record in records:
            given = _label(record)
            try:
                label = read_label(given, self.label_map, allow_fake=True)
            except SofakeError:
                reply = record.get("answer") if given is None else given
                is_reply = isinstance(reply, str) and _number(reply) is None
                label = (parse_prediction(reply).label or "") if is_reply else ""
            if label:
                yield label, record

    def _scored(self, records: list[TableRow], column: str) -> list[LabelAndScore]:
        if column not in records[0]:
            return []
        scores = ((label, _number(record[column])) for label, record in self._labelled(records))
        return [LabelAndScore(label, score) for label, score in scores if score is not None]

    def _settle_chances(self, records: list[TableRow]) -> list[str]:
        """Take a column such as `score` for the chance of forgery, unless the labels beside it say otherwise."""
        filled = {column for record in records for column, value in record.items() if value is not None}
        column = next((name for name in (*_FORGED_CHANCES, *_CHANCES) if name in filled), None)
        if column is None or "scores" in filled or any(map(_scored_label, filled)):
            return []
        scored = self._scored(records, column)
        if column in _CHANCES and scored and not _are_chances_of_forgery(scored):
            return [
                f"`{column}` in {self.path.name} is not scored: beside these labels it is not a chance of forgery, "
                "but perhaps the confidence in each. If it is that chance, name it `prob_fake`."
            ]
        for record in records:
            record[_PROB_FAKE] = record.pop(column)
        return []

    def _prediction(self, record: TableRow) -> RawPrediction:
        mask = record.get("mask") or record.get("mask_path")
        heat_map = next((record[column] for column in HEAT_KEYS if record.get(column) is not None), None)
        mask, heat_map = (beside(self.path, each) if isinstance(each, str) else each for each in (mask, heat_map))
        return replace(parse_prediction(self._fields(record)), mask=mask, heat=heat_map)

    def _fields(self, record: TableRow) -> TableRow:
        """The row under the names that `parse_prediction` takes."""
        fields: TableRow = {name: record[name] for name in ("answer", "error", "bbox", "explanation") if name in record}
        if record.keys() >= _VERDICT_FIELDS:
            fields["status"] = record.get("status")
        label = _label(record)
        if label is not None and "<answer>" not in str(label).lower():
            label = self._read_label(label)
        if any(column in record for column in _LABELS):
            fields["label"] = label
        if scores := _scores(record):
            if FAKE in scores and not self.two_class:
                raise SofakeError("A score for 'fake' makes these two-class predictions. Pass --two-class.")
            fields["scores"] = scores
        elif _PROB_FAKE in record:
            fields["probability"] = _chance(record[_PROB_FAKE])
        is_blank = not fields.keys() & {"label", "answer", "scores"} and fields.get("probability") is None
        if is_blank and any(map(_holds_chances, record)):
            fields["label"] = None  # the row counts as unanswered
        if all(record.get(corner) is not None for corner in CORNERS):
            fields["bbox"] = [read_number(record[corner], comma=self.comma) for corner in CORNERS]
        if not {"label", "answer", "scores", "probability", "error"} & fields.keys():
            raise SofakeError(
                f"It has no `label`, `answer`, `probability` or scores, only: {', '.join(record)}. Rename a column."
            )
        return fields

    def _read_label(self, value: object) -> str:
        label = read_label(value, self.label_map, allow_fake=True)
        if label == FAKE and not self.two_class:
            raise SofakeError(
                f"The label '{value}' does not say whether an image is fully synthetic or tampered. Pass --two-class "
                f"to score real against fake, or say which with --label-map {value}=full_synthetic or {value}=tampered"
            )
        return label


def _name(record: TableRow) -> str:
    name = next((record[key] for key in _IDS if record.get(key) is not None), None)
    if name is None:
        raise SofakeError("It has no `id`. Add one, or remove the row.")
    return str(name)


def _label(record: TableRow) -> object:
    return next((record[column] for column in _LABELS if column in record), None)


def _label_may_be_true(records: list[TableRow]) -> bool:
    """Whether `label` would be scored, and no other column shows it to be the detector's."""
    columns = records[0].keys()
    if "label" not in columns or columns & set(_PREDICTIONS) or columns >= _VERDICT_FIELDS:
        return False
    for truth in columns & set(_TRUTHS):
        labelled = (record for record in records if None not in (record["label"], record[truth]))
        if label_column.are_independent((str(record["label"]), str(record[truth])) for record in labelled):
            return False
    return True


def _score_columns(records: list[TableRow]) -> list[str]:
    """The names that a score for no named class may have, the most usual first."""
    return [*_CHANCES, *filter(_OTHER_SCORES.fullmatch, records[0])]


def _fill_in(records: list[TableRow]) -> None:
    """Give every row all the columns, as in CSV. A row of JSON that lacks its prediction must not use its `label`."""
    blank = dict.fromkeys(column for record in records for column in record if _is_judgement(column))
    for record in records:
        record.update(blank | record)


def _is_judgement(column: str) -> bool:
    is_named = column in (*_LABELS, *_TRUTHS, *_CHANCES, "scores")
    return is_named or bool(scored_class(column) or _OTHER_SCORES.fullmatch(column))


def _holds_chances(column: str) -> bool:
    return column in ("scores", *_FORGED_CHANCES, *_CHANCES) or bool(_scored_label(column))


def _number(value: object) -> float | None:
    try:
        return None if value is None else read_number(value, probability=True)
    except SofakeError:
        return None


def _chance(value: object) -> float | None:
    chance = None if value is None else read_number(value, probability=True)
    if chance is not None and not 0 <= chance <= 1:
        raise SofakeError(f"A chance of forgery is from 0 to 1, but this is {value}. Apply a sigmoid first.")
    return chance


def _are_chances_of_forgery(rows: list[LabelAndScore]) -> bool:
    return label_column.score_meaning(rows) == ScoreMeaning.FORGERY and all(0 <= row.score <= 1 for row in rows)


def _class_scores(record: TableRow) -> dict[str, float]:
    """Every number that the row gives for a class, whether or not it is scored."""
    given = {scored_class(column): value for column, value in record.items()}
    with contextlib.suppress(SofakeError, ValueError, TypeError, RecursionError):  # refused later, with its row
        stated = _scores(record)
        named = stated.items() if isinstance(stated, dict) else zip(LABELS, stated, strict=True)
        given |= {known_label(name): value for name, value in named}
    numbers = {label: _number(value) for label, value in given.items() if label}
    return {label: number for label, number in numbers.items() if number is not None}


def _scored_label(column: str) -> str | None:
    return known_label(column.removeprefix("score_")) if column.startswith("score_") else None


def _scores(record: TableRow) -> TableRow:
    """From `scores`, which CSV holds as JSON, or else from columns such as `score_real`."""
    scores = record.get("scores")
    stated: TableRow | None = load_json(scores) if isinstance(scores, str) else scores
    columns = {_scored_label(name): value for name, value in record.items()}
    chances = stated or {label: value for label, value in columns.items() if label}
    if not isinstance(chances, dict):
        return chances
    return {label: read_number(value, probability=True) for label, value in chances.items() if value is not None}
