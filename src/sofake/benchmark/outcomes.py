"""What became of each row, kept on disk: one file for each part of the dataset under each condition."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.core.boxes import Size
from sofake.core.errors import BadInput
from sofake.core.files import atomic, write_file
from sofake.core.hashing import digest
from sofake.core.masks import mask_png
from sofake.core.records import Drop, Sample
from sofake.core.verdicts import Verdict
from sofake.data.headers import header_features
from sofake.data.source import Part, read_samples
from sofake.metrics.comparison import compare

logger = logging.getLogger(__name__)

CLEAN = "clean"
Outcome = dict[str, Any]


@dataclass(frozen=True)
class Piece:
    """The rows of one part that are to be scored."""

    number: int
    part: Part
    only: set[int] | None = None

    def samples(self) -> Iterator[Sample | Drop]:
        return read_samples(self.part, self.only)


@dataclass(frozen=True)
class Outcomes:
    folder: Path
    pieces: list[Piece]

    def path(self, piece: Piece, condition: str) -> Path:
        return self.folder / "parts" / f"{condition.replace(':', '-')}-{piece.number:06}.jsonl"

    def write(self, piece: Piece, condition: str, outcomes: Iterable[Outcome]) -> None:
        with atomic(self.path(piece, condition)) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(outcome | {"piece": piece.number}) + "\n" for outcome in outcomes)

    def read(self, condition: str = CLEAN, *, skipped: bool = False) -> Iterator[Outcome]:
        for piece in self.pieces:
            with self.path(piece, condition).open(encoding="utf-8") as file:
                yield from (outcome for outcome in map(json.loads, file) if ("skipped" in outcome) == skipped)

    def scored(self, sample: Sample, reference: dict[str, Any], verdict: Verdict, condition: str) -> Outcome:
        outcome: Outcome = {"group": sample.group, "comparison": compare(verdict, reference).to_json()}
        if condition != CLEAN:
            return outcome
        mask = None if verdict.mask is None else f"masks/{digest(sample.id)}.png"
        if mask and verdict.mask is not None:
            write_file(self.folder / mask, mask_png(verdict.mask))
        return outcome | {
            "prediction": {"id": sample.id} | verdict.to_dict(mask) | {"note": None},
            "note": verdict.note,
            "slices": {name: getattr(sample, name) for name in ("generator", "source", "category")},
            "explained_by": sample.provenance.get("explained_by", "the dataset") if sample.explanation else None,
            "headers": header_features(sample.image),
            "hash": digest(
                sample.id, sample.image, sample.label, sample.group, sample.mask or b"", sample.bbox, sample.explanation
            ),
        }


def reference_of(sample: Sample, size: Size) -> dict[str, Any]:
    fields = {"label": sample.label, "mask": sample.mask, "bbox": sample.bbox, "explanation": sample.explanation}
    return fields | {"width": size[0], "height": size[1]}


def skipped(name: str, cause: str | BadInput) -> Outcome:
    """A row of the dataset that cannot be read. It is no detector's fault, so it is counted and left out."""
    logger.warning("Skipped %s: %s", name, cause)
    return {"skipped": name, "cause": str(cause)}
