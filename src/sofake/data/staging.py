"""Shards on their way to becoming a config. Each is marked when finished, so that work resumes after any stop."""

import json
import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sofake.core.errors import Conflict, SofakeError
from sofake.core.files import atomic_folder, link, write_file
from sofake.core.hashing import digest
from sofake.core.records import Drop, Sample
from sofake.data.schema import Row, features, hash_with_row, to_row
from sofake.data.shards import read_parquet, write_parquet, write_webdataset
from sofake.storage.configs import ConfigRecord, Split, StagedJob, StagedShard, Tallies, Upstream
from sofake.storage.records import Counts, RecipeValues
from sofake.storage.steps import Checksum, check_outputs, finish, is_whole

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Staging:
    """Shards are named `<split>-<number>`."""

    folder: Path
    webdataset: bool = False

    @property
    def work(self) -> Path:
        """Holds what is needed only until the config is installed."""
        return self.folder / "unfinished"

    def begin(self, fingerprint: str, *, restart: bool) -> None:
        """Start, or go on with the same job. Shards of two different jobs are never mixed."""
        job = self.work / "job.json"
        try:
            if job.exists() and StagedJob.read(job).fingerprint == fingerprint:
                return
        except SofakeError:
            if not restart:
                raise
        if any(self.work.glob("*.done.json")) and not restart:
            raise Conflict(
                f"{self.work} holds unfinished work from another recipe or other inputs. "
                "Restore them to resume it, or pass --replace to start again."
            )
        for folder in (self.work, self.folder / "drops"):
            shutil.rmtree(folder, ignore_errors=True)
        StagedJob(fingerprint=fingerprint).write(job)

    def is_done(self, shard: str) -> bool:
        """Whether the shard is staged and whole. A damaged one is simply made again."""
        try:
            check_outputs(StagedShard.read(self._marker(shard)), self.work, content=True)
        except SofakeError:
            return False
        return all(map(is_whole, self._files(shard)))

    def write(self, shard: str, items: Iterable[Sample | Drop]) -> None:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        drops: list[Drop] = []
        content = ""

        def rows() -> Iterator[Row]:
            nonlocal content
            for item in items:
                _count(item, counts)
                if isinstance(item, Drop):
                    drops.append(self._keep(item, f"{shard}-{len(drops)}"))
                    continue
                row = to_row(item)
                content = hash_with_row(content, row)
                yield row

        path = self.work / f"{shard}.parquet"
        write_parquet(path, rows(), features().arrow_schema)
        if self.webdataset:
            write_webdataset(path.with_suffix(".tar"), read_parquet(path))
        if drops:
            lines = (json.dumps({"name": d.name, "reason": d.reason, "detail": d.detail}) + "\n" for d in drops)
            write_file(self.folder / "drops" / f"{shard}.jsonl", "".join(lines))
        checksums = {file.name: Checksum.of(file) for file in self._files(shard)}
        StagedShard(hash=content, checksums=checksums, **counts).write(self._marker(shard))

    def make_config(
        self, shards: Sequence[str], target: Path, recipe: RecipeValues, upstream: Upstream | None = None
    ) -> ConfigRecord:
        """Make the finished shards the config at `target`. It counts as pulled if it has an `upstream`."""
        markers = {shard: StagedShard.read(self._marker(shard)) for shard in shards}
        filled = {shard: marker for shard, marker in markers.items() if marker.hash}
        if not filled:
            raise SofakeError(f"No row was usable. {self.folder / 'drops'} gives the cause for each input.")
        totals = {name: _total(getattr(marker, name) for marker in markers.values()) for name in Tallies.model_fields}
        record = ConfigRecord(
            fingerprint=StagedJob.read(self.work / "job.json").fingerprint,
            config=target.name,
            origin="pulled" if upstream else "built",
            content_hash=digest([(shard, marker.hash) for shard, marker in filled.items()]),
            splits=_splits(filled),
            recipe=recipe,
            upstream=upstream,
            **{name: dict(sorted(total.items())) for name, total in totals.items()},
        )
        with atomic_folder(target) as folder:
            for shard in filled:
                for file in self._files(shard):
                    link(file, folder / ("webdataset" if file.suffix == ".tar" else "") / file.name)
            record = finish(record, folder)
        shutil.rmtree(self.work)
        return record

    def _files(self, shard: str) -> list[Path]:
        suffixes = ("parquet", "tar") if self.webdataset else ("parquet",)
        return [self.work / f"{shard}.{suffix}" for suffix in suffixes]

    def _marker(self, shard: str) -> Path:
        return self.work / f"{shard}.done.json"

    def _keep(self, drop: Drop, name: str) -> Drop:
        if drop.failed:
            logger.warning("Skipped %s: %s", drop.name, drop.detail)
        if drop.image:
            write_file(self.folder / "drops" / drop.reason / f"{name}.jpg", drop.image)
        return replace(drop, image=None)


def _total(tallies: Iterable[Counts]) -> Counter[str]:
    return sum(map(Counter, tallies), Counter[str]())


def _splits(markers: dict[str, StagedShard]) -> dict[str, Split]:
    shards_by_split = defaultdict(list)
    for shard in markers:
        shards_by_split[shard.rsplit("-", 1)[0]].append(shard)
    splits = {}
    for name, shards in shards_by_split.items():
        labels = _total(markers[shard].labels for shard in shards)
        splits[name] = Split(labels=labels, files=[f"{shard}.parquet" for shard in shards], rows=labels.total())
    return splits


def _count(item: Sample | Drop, counts: dict[str, Counter[str]]) -> None:
    if isinstance(item, Drop):
        counts["failed" if item.failed else "drops"][item.reason] += 1
        return
    values = {
        "labels": item.label,
        "generators": item.generator,
        "sources": item.source,
        "categories": item.category,
        "licenses": item.license or "unknown",
        "explained_by": item.provenance.get("explained_by", "the source") if item.explanation else None,
    }
    for name, value in values.items():
        if value is not None:
            counts[name][str(value)] += 1
    counts["notes"].update(item.provenance.get("notes", ()))
