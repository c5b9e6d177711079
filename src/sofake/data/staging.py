"""Shards on their way to becoming a config. Each is marked when finished, so that work resumes after any stop."""

import json
import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sofake.core.errors import Conflict, SofakeError
from sofake.core.files import MARKER, atomic_folder, link, read_json, write_file, write_json
from sofake.core.hashing import digest
from sofake.core.records import Drop, Sample
from sofake.core.version import FORMAT_VERSION
from sofake.data.schema import features, to_row
from sofake.data.shards import read_parquet, write_parquet, write_webdataset
from sofake.data.tables import Record

logger = logging.getLogger(__name__)

_TALLIES = ("generators", "sources", "licenses", "categories", "explained_by", "notes", "drops", "failed")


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
        if job.exists() and read_json(job) == fingerprint:
            return
        if any(self.work.glob("*.done.json")) and not restart:
            raise Conflict(
                f"{self.work} holds unfinished work from another recipe or other inputs. "
                "Restore them to resume it, or pass --replace to start again."
            )
        for folder in (self.work, self.folder / "drops"):
            shutil.rmtree(folder, ignore_errors=True)
        write_json(job, fingerprint)

    def is_done(self, shard: str) -> bool:
        return self._marker(shard).exists()

    def write(self, shard: str, items: Iterable[Sample | Drop]) -> None:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        drops: list[Drop] = []
        content = ""

        def rows() -> Iterator[Record]:
            nonlocal content
            for item in items:
                _count(item, counts)
                if isinstance(item, Drop):
                    drops.append(self._keep(item, f"{shard}-{len(drops)}"))
                    continue
                row = to_row(item)
                content = digest(content, item.image, item.mask or b"", row | {"image": None, "mask": None})
                yield row

        path = self.work / f"{shard}.parquet"
        write_parquet(path, rows(), features().arrow_schema)
        if self.webdataset:
            write_webdataset(path.with_suffix(".tar"), read_parquet(path))
        if drops:
            lines = (json.dumps({"name": d.name, "reason": d.reason, "detail": d.detail}) + "\n" for d in drops)
            write_file(self.folder / "drops" / f"{shard}.jsonl", "".join(lines))
        write_json(self._marker(shard), {"hash": content, **counts})

    def install(self, shards: Sequence[str], target: Path, facts: Record) -> Record:
        """Make the finished shards the config at `target`, and return its description."""
        totals: dict[str, Counter[str]] = {name: Counter() for name in _TALLIES}
        splits: Record = {}
        hashes = []
        with atomic_folder(target) as folder:
            for shard in shards:
                marker = read_json(self._marker(shard))
                for name, total in totals.items():
                    total.update(marker.get(name, {}))
                if not marker["hash"]:
                    continue
                hashes.append((shard, marker["hash"]))
                split = splits.setdefault(shard.rsplit("-", 1)[0], {"labels": Counter(), "files": []})
                split["labels"].update(marker["labels"])
                split["files"].append(f"{shard}.parquet")
                link(self.work / f"{shard}.parquet", folder / f"{shard}.parquet")
                if self.webdataset:
                    link(self.work / f"{shard}.tar", folder / "webdataset" / f"{shard}.tar")
            if not splits:
                raise SofakeError(f"No row was usable. {self.folder / 'drops'} gives the cause for each input.")
            description = {
                "format_version": FORMAT_VERSION,
                "config": target.name,
                "content_hash": digest(hashes),
                "splits": {name: split | {"rows": split["labels"].total()} for name, split in splits.items()},
                **{name: dict(sorted(total.items())) for name, total in totals.items()},
                **facts,
            }
            write_json(folder / MARKER, description)
        shutil.rmtree(self.work)
        return description

    def _marker(self, shard: str) -> Path:
        return self.work / f"{shard}.done.json"

    def _keep(self, drop: Drop, name: str) -> Drop:
        if drop.failed:
            logger.warning("Skipped %s: %s", drop.name, drop.detail)
        if drop.image:
            write_file(self.folder / "drops" / drop.reason / f"{name}.jpg", drop.image)
        return replace(drop, image=None)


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
