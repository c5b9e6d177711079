"""Predictions that were made elsewhere, matched to a dataset's rows."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sofake.benchmark.outcomes import CLEAN, NO_PREDICTION, Outcome, Outcomes, Piece, Skipped, reference_of, skipped
from sofake.core.boxes import CORNERS, Size
from sofake.core.errors import BadInput, SofakeError
from sofake.core.images import open_image
from sofake.core.labels import FAKE, known_label, read_label
from sofake.core.masks import read_mask
from sofake.core.records import Drop, Sample
from sofake.core.text import some
from sofake.core.verdicts import Verdict
from sofake.data.source import sample_name
from sofake.data.tables import Record, beside, read_number, read_table, refuse_repeats
from sofake.metrics.inputs import Entry, read_entry

_IDS = ("id", "path", "file", "filename", "file_name", "image")
_LABELS = ("label", "prediction", "predicted_label")


@dataclass(frozen=True)
class Predictions:
    path: Path
    label_map: Mapping[str, str]
    box_frame: Size | None = None
    heat_maps: bool = False
    two_class: bool = False

    def score(self, outcomes: Outcomes) -> list[str]:
        """Write the outcomes, and return what the user should be told."""
        entries, matched, missing = self._read(), Counter[str](), list[str]()
        # `sofake detect` names files by the path it was given, so any tail of a path will do where it is unique.
        tails: dict[str, list[str]] = {}
        for name in entries:
            pieces = name.replace("\\", "/").split("/")
            for start in range(len(pieces)):
                tails.setdefault("/".join(pieces[start:]), []).append(name)

        def find(sample: Sample) -> Entry | None:
            names = (sample.id, sample.provenance.get("upstream_id", ""), sample.provenance.get("file", ""))
            exact = [name for name in names if name in entries][:1]
            found = exact or next((tails[name] for name in names if name in tails), [])
            if len(found) != 1:
                missing.append(sample_name(sample))
                return None
            matched[found[0]] += 1
            return entries[found[0]]

        def scored(piece: Piece) -> Iterator[Outcome | Skipped]:
            for sample in piece.samples():
                if isinstance(sample, Drop):
                    matched.update(tails.get(sample.name, ()))
                    yield skipped(sample.name, sample.detail)
                    continue
                entry = find(sample)
                try:
                    size = open_image(sample.image).size
                except BadInput as error:
                    yield skipped(sample_name(sample), error)
                    continue
                yield outcomes.scored(sample, reference_of(sample, size), self._verdict(entry, size), CLEAN)

        for piece in tqdm(outcomes.pieces, desc="Scoring", unit="part"):
            outcomes.write(piece, CLEAN, scored(piece))
        if unknown := [name for name in entries if name not in matched]:
            raise SofakeError(
                f"{self.path} has {some(unknown, 'unknown id')}. Check --config and --split, or remove them."
            )
        if shared := [name for name, count in matched.items() if count > 1]:
            raise SofakeError(
                f"In {self.path}, several rows of the dataset match {some(shared, 'name')}. Use the rows' ids."
            )
        return [f"No prediction for {some(missing, 'row')}. They count as wrong."] if missing else []

    def _verdict(self, entry: Entry | None, size: Size) -> Verdict:
        if entry is None:
            return Verdict(error=NO_PREDICTION)
        verdict = replace(entry, mask=None).verdict(self.box_frame, size)
        try:
            return (
                verdict if entry.mask is None else replace(verdict, mask=read_mask(entry.mask, heat_map=self.heat_maps))
            )
        except BadInput as error:
            return replace(verdict, error=f"its mask: {error}")

    def _read(self) -> dict[str, Entry]:
        entries = []
        for number, record in enumerate(read_table(self.path, _IDS), start=1):
            name = next((str(record[key]) for key in _IDS if record.get(key) is not None), None)
            try:
                if name is None:
                    raise SofakeError("It has no `id`. Add one, or remove the row.")
                entries.append((name, read_entry(self._fields(record))))
            except (SofakeError, ValueError, TypeError) as error:
                raise SofakeError(f"{self.path}, row {number}: {error}") from error
        if not entries:
            raise SofakeError(f"{self.path} holds no predictions.")
        refuse_repeats(self.path, ((None, name) for name, _ in entries))
        return dict(entries)

    def _fields(self, record: Record) -> dict[str, Any]:
        fields: Record = {name: record[name] for name in ("answer", "error", "bbox", "explanation") if name in record}
        for column in (column for column in _LABELS if column in record):
            label = record[column]
            is_answer = isinstance(label, str) and "<answer>" in label.lower()
            fields["label"] = (
                label if label is None or is_answer else read_label(label, self.label_map, allow_fake=self.two_class)
            )
        scores = json.loads(record["scores"]) if isinstance(record.get("scores"), str) else record.get("scores")
        named = {
            known_label(name.removeprefix("score_")): value
            for name, value in record.items()
            if name.startswith("score_")
        }
        if scores := scores or {
            name: read_number(value) for name, value in named.items() if name and value is not None
        }:
            if FAKE in scores and not self.two_class:
                raise SofakeError("A score for 'fake' makes these two-class predictions. Pass --two-class.")
            fields["scores"] = scores
        if all(record.get(corner) is not None for corner in CORNERS):
            fields["bbox"] = [read_number(record[corner]) for corner in CORNERS]
        mask = record.get("mask")
        if not {"label", "answer", "scores", "error"} & fields.keys():
            raise SofakeError(f"It has no `label`, `answer` or scores, only: {', '.join(record)}. Rename a column.")
        return fields | {"mask": beside(self.path, mask) if isinstance(mask, str) else mask}
