"""For `pull --add`: which of a source's rows the config lacks, and the split that each must go to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from sofake.core.hashing import digest
from sofake.data.source import Selection, read_summaries, sample_name
from sofake.data.writing.existing_rows import check_ood_apart, counterpart, existing_rows
from sofake.schema.sample import Drop, DropReason, Sample
from sofake.storage.disk_dict import DiskDict


class NewRowFilter:
    def __init__(self, folder: Path, memo: DiskDict) -> None:
        self._folder, self._memo = folder, memo
        for row in existing_rows(folder, images=True):
            memo.add(f"row {row.id}", True)
            memo.add(f"image {row.image_hash}", True)
            memo.add(f"file {row.file}", row.id)
            for group in (row.group, *([row.donor["group"]] if row.donor else [])):
                memo.add(f"group {group}", row.split)
        if other := counterpart(folder):
            for row in existing_rows(other, images=True):
                memo.add(f"elsewhere {row.group}", other.name)
                memo.add(f"elsewhere {row.image_hash}", other.name)

    def by_split(self, chosen: Mapping[str, Iterable[Selection]]) -> dict[str, list[Selection]]:
        """The same rows, with those of a known group moved to that group's split."""
        splits, generators = defaultdict(list), set()
        for split, selections in chosen.items():
            for selection in selections:
                rows = defaultdict(list)
                for number, summary in enumerate(read_summaries(selection.part)):
                    if number in selection:
                        held = summary and summary.group and self._memo.get(f"group {summary.group}")
                        rows[held or split].append(number)
                        generators.add(summary and summary.generator)
                for name, numbers in rows.items():
                    splits[name].append(Selection(selection.part, numbers))
        check_ood_apart(self._folder, sorted(filter(None, generators)))
        return splits

    def row(self, sample: Sample, conform: Callable[[Sample], Sample]) -> Sample | Drop | None:
        """The sample as `conform` would store it, or None if the config has it."""
        if self._memo.get(f"row {sample.id}"):
            return None
        row = conform(sample)
        if self._holds(row):
            return None
        # An id follows from the row's place in its source, and levelling from the id: a row that moved looks new.
        earlier_id = sample.provenance.get("file") and self._memo.get(f"file {sample.provenance['file']}")
        if earlier_id and self._holds(conform(replace(sample, id=earlier_id))):
            return None
        if other := self._memo.get(f"elsewhere {row.group}") or self._memo.get(f"elsewhere {digest(row.image)}"):
            return Drop(sample_name(sample), DropReason.NEAR_DUPLICATE, f"the config '{other}' has it, or its group")
        return row

    def _holds(self, row: Sample) -> bool:
        return bool(self._memo.get(f"image {digest(row.image)}"))
