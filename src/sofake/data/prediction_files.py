"""Reading a table of predictions, as `sofake detect` or another tool wrote it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sofake.core.boxes import CORNERS
from sofake.core.errors import SofakeError
from sofake.core.labels import FAKE, REAL, is_mapped, known_label, read_label
from sofake.data.tables import Record, beside, class_names, read_number, read_table, refuse_repeats
from sofake.metrics.inputs import Entry, read_entry

_IDS = ("id", "path", "file", "filename", "file_name", "image", "image_path", "img_id")
_LABELS = ("label", "pred", "prediction", "predicted_label")
_FORGED_CHANCES = ("prob_fake", "p_fake", "fake_prob", "fake_probability", "fake_score")
_CHANCES = ("probability", "prob", "score")
"""Beside a label, one of these may just as well be the confidence in that label."""
_HEAT_MAPS = ("heat_map", "heatmap", "heat")
_DOTTED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"0,\d+|[\d.]+,(\d{1,2}|\d{4,})")
_FRACTION = re.compile(r"\d*[.,]\d*[1-9]\d*(e-\d+)?|\de-\d+|[\d.,]+ ?%", re.IGNORECASE)


@dataclass(frozen=True)
class Predicted:
    """One row of the file. Its `mask` and `heat_map` are not read yet."""

    entry: Entry
    mask: object = None
    heat_map: object = None


@dataclass(frozen=True)
class PredictionFile:
    """A file of predictions, and what its user said of it."""

    path: Path
    label_map: Mapping[str, str] = field(default_factory=dict)
    two_class: bool = False
    """Whether the label `fake` will do."""
    comma: str | None = None
    """What a comma means in a number such as `1,234`: `decimal` or `thousands`."""

    def read(self) -> tuple[dict[str, Predicted], list[str]]:
        """Each prediction, by the id or file name that it gives, and what the user should know of the reading."""
        records = list(read_table(self.path, _IDS, unnamed=("path", "prediction")))
        if not records:
            raise SofakeError(f"{self.path} holds no predictions.")
        self._check_points(records)
        self._name_classes(records)
        self._find_chances_among_labels(records)
        notes = self._settle_chances(records)
        predictions = []
        for number, record in enumerate(records, start=1):
            try:
                predictions.append((_name(record), self._predicted(record)))
            except (SofakeError, ValueError, TypeError, RecursionError) as error:
                raise SofakeError(f"{self.path}, row {number}: {error}") from error
        refuse_repeats(self.path, ((None, name) for name, _ in predictions))
        return dict(predictions), notes

    def _check_points(self, records: list[Record]) -> None:
        """Among decimal commas, the point in a corner such as `2.000` may well separate thousands."""
        corners = (record.get(corner) for record in records for corner in CORNERS)
        dotted = next((cell for cell in corners if isinstance(cell, str) and _DOTTED.fullmatch(cell)), None)
        cells = (cell for record in records for cell in record.values() if isinstance(cell, str))
        if self.comma is None and dotted and any(map(_DECIMAL_COMMA.fullmatch, cells)):
            raise SofakeError(
                f"{self.path} has decimal commas, so {dotted!r} could be {dotted.replace('.', '')}. "
                "If it is, pass --comma decimal. Otherwise write all its numbers in one way."
            )

    def _name_classes(self, records: list[Record]) -> None:
        for column, names in class_names(self.path).items():
            unmapped = {number: name for number, name in enumerate(names) if not is_mapped(number, self.label_map)}
            for record in records if column in _LABELS else ():
                record[column] = unmapped.get(record[column], record[column])

    def _find_chances_among_labels(self, records: list[Record]) -> None:
        """A column of predictions that holds fractions is one of chances, in which 0 and 1 are chances too."""
        labels = map(_label, records)
        if any(_FRACTION.fullmatch(str(label)) and not is_mapped(label, self.label_map) for label in labels):
            for record in records:
                record[_FORGED_CHANCES[0]] = _label(record)
                for column in _LABELS:
                    record.pop(column, None)

    def _settle_chances(self, records: list[Record]) -> list[str]:
        """Take a column such as `score` for the chance of forgery, unless the labels beside it say otherwise."""
        columns = {column for record in records for column in record}
        column = next((name for name in (*_FORGED_CHANCES, *_CHANCES) if name in columns), None)
        if column is None or "scores" in columns or any(map(_scored_label, columns)):
            return []
        has_labels = not columns.isdisjoint((*_LABELS, "answer"))
        if not has_labels or all(self._agrees(record, column) for record in records):
            _rename(records, column, _FORGED_CHANCES[0])
            return []
        unused = (
            "" if column in _FORGED_CHANCES else f" To use `{column}` as the chance of forgery, name it `prob_fake`."
        )
        return [
            f"The labels in {self.path.name} do not follow from `{column}`, and are taken as the predictions. "
            f"If they are the true labels, remove their column.{unused}"
        ]

    def _agrees(self, record: Record, column: str) -> bool:
        """Whether the column's value, taken as the chance of forgery, gives the row's label."""
        if record.get(column) is None:
            return True
        try:
            chance = read_number(record[column], probability=True)
            label = read_label(_label(record), self.label_map, allow_fake=True)
        except SofakeError:
            return False
        return 0 <= chance <= 0.5 if label == REAL else 0.5 <= chance <= 1

    def _predicted(self, record: Record) -> Predicted:
        mask = record.get("mask") or record.get("mask_path")
        heat_map = next((record[column] for column in _HEAT_MAPS if record.get(column) is not None), None)
        mask, heat_map = (beside(self.path, each) if isinstance(each, str) else each for each in (mask, heat_map))
        return Predicted(self._entry(record), mask, heat_map)

    def _entry(self, record: Record) -> Entry:
        fields: Record = {name: record[name] for name in ("answer", "error", "bbox", "explanation") if name in record}
        label = _label(record)
        if label is not None and "<answer>" not in str(label).lower():
            label = self._read_label(label)
        if any(column in record for column in _LABELS):
            fields["label"] = label
        if scores := _scores(record):
            if FAKE in scores and not self.two_class:
                raise SofakeError("A score for 'fake' makes these two-class predictions. Pass --two-class.")
            fields["scores"] = scores
        elif chances := [record[column] for column in _FORGED_CHANCES if column in record]:
            fields |= _chance_fields(chances[0], is_alone=not fields.keys() & {"label", "answer"})
        if all(record.get(corner) is not None for corner in CORNERS):
            fields["bbox"] = [read_number(record[corner], comma=self.comma) for corner in CORNERS]
        if not {"label", "answer", "scores", "probability", "error"} & fields.keys():
            raise SofakeError(
                f"It has no `label`, `answer`, `probability` or scores, only: {', '.join(record)}. Rename a column."
            )
        return read_entry(fields)

    def _read_label(self, value: object) -> str:
        label = read_label(value, self.label_map, allow_fake=True)
        if label == FAKE and not self.two_class:
            raise SofakeError(
                f"The label '{value}' does not say whether an image is fully synthetic or tampered. Pass --two-class "
                f"to score real against fake, or say which with --label-map {value}=full_synthetic or {value}=tampered"
            )
        return label


def _name(record: Record) -> str:
    name = next((record[key] for key in _IDS if record.get(key) is not None), None)
    if name is None:
        raise SofakeError("It has no `id`. Add one, or remove the row.")
    return str(name)


def _label(record: Record) -> object:
    return next((record[column] for column in reversed(_LABELS) if column in record), None)


def _rename(records: list[Record], old: str, new: str) -> None:
    for record in records:
        if old in record:
            record[new] = record.pop(old)


def _chance_fields(value: object, *, is_alone: bool) -> Record:
    if value is None:
        return {"label": None} if is_alone else {}
    chance = read_number(value, probability=True)
    if not 0 <= chance <= 1:
        raise SofakeError(f"A chance of forgery is from 0 to 1, but this is {value}. Apply a sigmoid first.")
    return {"probability": chance} if is_alone else {"scores": {REAL: 1 - chance}}


def _scored_label(column: str) -> str | None:
    return known_label(column.removeprefix("score_")) if column.startswith("score_") else None


def _scores(record: Record) -> Record:
    """From `scores`, which CSV holds as JSON, or else from columns such as `score_real`."""
    scores = record.get("scores")
    stated: Record | None = json.loads(scores) if isinstance(scores, str) else scores
    columns = {_scored_label(name): value for name, value in record.items()}
    chances = stated or {label: value for label, value in columns.items() if label}
    if not isinstance(chances, dict):
        return chances
    return {label: read_number(value, probability=True) for label, value in chances.items() if value is not None}
