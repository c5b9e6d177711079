"""Predictions that were made elsewhere, matched to a dataset's rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from sofake.benchmark.outcomes import CLEAN, NO_PREDICTION, Outcome, Outcomes, Skipped, reference_of, skipped
from sofake.core.boxes import Size
from sofake.core.errors import BadInput, SofakeError
from sofake.core.images import open_image
from sofake.core.masks import read_mask
from sofake.core.records import Drop, Sample
from sofake.core.text import some
from sofake.core.verdicts import Verdict
from sofake.data.prediction_files import read_predictions
from sofake.data.source import sample_name
from sofake.metrics.inputs import Entry


class _Matcher:
    """Finds each row's prediction, and counts how often each was used."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self.uses = Counter(dict.fromkeys(entries, 0))
        self.missing: list[str] = []
        # `sofake detect` names files by the path it was given, so any tail of a path will do where it is unique.
        self.by_tail: dict[str, list[str]] = {}
        for name in entries:
            folders = name.replace("\\", "/").split("/")
            for start in range(len(folders)):
                self.by_tail.setdefault("/".join(folders[start:]), []).append(name)

    def find(self, sample: Sample) -> Entry | None:
        names = (sample.id, sample.provenance.get("upstream_id", ""), sample.provenance.get("file") or "")
        exact = [name for name in names if name in self._entries][:1]
        found = exact or next((self.by_tail[name] for name in names if name in self.by_tail), [])
        if len(found) != 1:
            self.missing.append(sample_name(sample))
            return None
        self.uses[found[0]] += 1
        return self._entries[found[0]]


@dataclass(frozen=True)
class Predictions:
    path: Path
    label_map: Mapping[str, str]
    box_frame: Size | None = None
    heat_maps: bool = False
    two_class: bool = False

    def score(self, outcomes: Outcomes) -> list[str]:
        """Write the outcomes, and return what the user should be told."""
        matcher = _Matcher(read_predictions(self.path, self.label_map, two_class=self.two_class))
        for piece in tqdm(outcomes.pieces, desc="Scoring", unit="part"):
            outcomes.write(piece, CLEAN, (self._outcome(row, matcher, outcomes) for row in piece.samples()))
        if unknown := [name for name, count in matcher.uses.items() if count == 0]:
            raise SofakeError(
                f"{self.path} has {some(unknown, 'unknown id')}. Check --config and --split, or remove them."
            )
        if shared := [name for name, count in matcher.uses.items() if count > 1]:
            raise SofakeError(
                f"In {self.path}, several rows of the dataset match {some(shared, 'name')}. Use the rows' ids."
            )
        return [f"No prediction for {some(matcher.missing, 'row')}. They count as wrong."] if matcher.missing else []

    def _outcome(self, row: Sample | Drop, matcher: _Matcher, outcomes: Outcomes) -> Outcome | Skipped:
        if isinstance(row, Drop):
            matcher.uses.update(matcher.by_tail.get(row.name, ()))
            return skipped(row.name, row.detail)
        entry = matcher.find(row)
        try:
            size = open_image(row.image).size
        except BadInput as error:
            return skipped(sample_name(row), error)
        return outcomes.scored(row, reference_of(row, size), self._verdict(entry, size), CLEAN)

    def _verdict(self, entry: Entry | None, size: Size) -> Verdict:
        if entry is None:
            return Verdict(error=NO_PREDICTION)
        verdict = replace(entry, mask=None).verdict(self.box_frame, size)
        if entry.mask is None:
            return verdict
        try:
            return replace(verdict, mask=read_mask(entry.mask, heat_map=self.heat_maps))
        except BadInput as error:
            return replace(verdict, error=f"its mask: {error}")
