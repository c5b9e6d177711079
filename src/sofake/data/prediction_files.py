"""Reading a table of predictions, as `sofake detect` or another tool wrote it."""

import json
from collections.abc import Mapping
from pathlib import Path

from sofake.core.boxes import CORNERS
from sofake.core.errors import SofakeError
from sofake.core.labels import FAKE, known_label, read_label
from sofake.data.tables import Record, beside, read_number, read_table, refuse_repeats
from sofake.metrics.inputs import Entry, read_entry

_IDS = ("id", "path", "file", "filename", "file_name", "image")
_LABELS = ("label", "prediction", "predicted_label")


def read_predictions(path: Path, label_map: Mapping[str, str], *, two_class: bool) -> dict[str, Entry]:
    """Each prediction, by the id or file name that it gives. `two_class` allows the label `fake`."""
    entries = []
    for number, record in enumerate(read_table(path, _IDS), start=1):
        name = next((str(record[key]) for key in _IDS if record.get(key) is not None), None)
        try:
            if name is None:
                raise SofakeError("It has no `id`. Add one, or remove the row.")
            if isinstance(record.get("mask"), str):
                record["mask"] = beside(path, record["mask"])
            entries.append((name, _entry(record, label_map, two_class)))
        except (SofakeError, ValueError, TypeError, RecursionError) as error:
            raise SofakeError(f"{path}, row {number}: {error}") from error
    if not entries:
        raise SofakeError(f"{path} holds no predictions.")
    refuse_repeats(path, ((None, name) for name, _ in entries))
    return dict(entries)


def _entry(record: Record, label_map: Mapping[str, str], two_class: bool) -> Entry:
    fields: Record = {
        name: record[name] for name in ("answer", "error", "bbox", "mask", "explanation") if name in record
    }
    for column in _LABELS:
        if column in record:
            fields["label"] = record[column]
    label = fields.get("label")
    if label is not None and "<answer>" not in str(label).lower():
        fields["label"] = read_label(label, label_map, allow_fake=two_class)
    if scores := _scores(record):
        if FAKE in scores and not two_class:
            raise SofakeError("A score for 'fake' makes these two-class predictions. Pass --two-class.")
        fields["scores"] = scores
    if all(record.get(corner) is not None for corner in CORNERS):
        fields["bbox"] = [read_number(record[corner]) for corner in CORNERS]
    if not {"label", "answer", "scores", "error"} & fields.keys():
        raise SofakeError(f"It has no `label`, `answer` or scores, only: {', '.join(record)}. Rename a column.")
    return read_entry(fields)


def _scores(record: Record) -> Record:
    """From `scores`, which CSV holds as JSON, or else from columns such as `score_real`."""
    scores = record.get("scores")
    stated: Record | None = json.loads(scores) if isinstance(scores, str) else scores
    columns = {known_label(name.removeprefix("score_")): record[name] for name in record if name.startswith("score_")}
    return stated or {
        label: read_number(value, probability=True) for label, value in columns.items() if label and value is not None
    }
