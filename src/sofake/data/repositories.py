"""Dataset repositories, on the Hub or copied to a folder."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError, first_line, suggest
from sofake.core.files import MARKER, file_stamp
from sofake.core.hashing import digest
from sofake.core.version import check_format
from sofake.data.layout import Layout, Mappings
from sofake.data.parquet import ParquetShard
from sofake.data.remote import HubFile, list_repository
from sofake.data.source import PART_ROWS, Part, Source, SourceFile, known_split
from sofake.data.tables import Record

Files = Mapping[str, Path | HubFile]


def local_repository(root: Path, config: str | None, mappings: Mappings) -> Source:
    from huggingface_hub import metadata_load

    card = (metadata_load(root / "README.md") if (root / "README.md").exists() else None) or {}
    paths = sorted([*root.rglob("*.parquet"), *root.glob(f"*/{MARKER}")])
    named = {path.relative_to(root).as_posix(): path.resolve() for path in paths}
    files = {name: path for name, path in named.items() if not re.search(r"(^|/)\.", name)}
    version = digest([(name, file_stamp(path)) for name, path in files.items()])
    return _repository(root.resolve().name, files, card, config, mappings, version, {})


def hub_repository(repo: str, revision: str | None, config: str | None, mappings: Mappings) -> Source:
    commit, card, listed = list_repository(repo, revision)
    files = {file.path: file for file in listed}
    upstream = {"repository": repo, "revision": commit}
    if any(name.endswith(".parquet") for name in files):
        return _repository(repo, files, card, config, mappings, commit, upstream)
    shards = list(_loaded_slices(repo, commit, config, mappings))
    return Source(repo, shards, commit, {"upstream": upstream | {"license": _license(card)}})


def _repository(
    name: str, files: Files, card: Record, config: str | None, mappings: Mappings, version: str, upstream: Record
) -> Source:
    ours = {path.split("/")[0]: file for path, file in files.items() if path.split("/")[1:] == [MARKER]}
    listed = sorted(card.get("configs") or [], key=lambda entry: not entry.get("default"))
    stated = {entry["config_name"]: entry for entry in listed}
    choices = sorted(ours, key=lambda choice: choice != "set") or list(stated)
    if config is not None and config not in choices and (ours or len(choices) > 1):
        raise SofakeError(f"{name} has no config '{config}'. {suggest(config, choices)}")
    config = config if config in choices else next(iter(choices), None)
    facts: Record = {"upstream": upstream | {"license": _license(card)}}
    if config in ours:
        with ours[config].open("rb") as stream:
            facts = json.loads(stream.read() or b"{}")
        check_format(facts.get("format_version"), f"{name}/{config}")
        version, facts["configs"] = facts["content_hash"], choices
        splits = {f"{config}/{file}": split for split, entry in facts["splits"].items() for file in entry["files"]}
        if missing := [path for path in splits if path not in files]:
            raise SofakeError(f"{name} lacks {missing[0]}. Restore it, or make the config again with --replace.")
    else:
        entry = stated.get(config, {})
        prefix = f"{entry['data_dir'].strip('/')}/" if entry.get("data_dir") else ""
        inside = [path.removeprefix(prefix) for path in files if path.startswith(prefix) and path.endswith(".parquet")]
        splits = {prefix + path: split for path, split in _splits(inside, entry.get("data_files"))}
    if not splits:
        raise SofakeError(f"{name} has no Parquet files where its card says. Check that the copy is whole.")
    shards = [ParquetShard(files[path], path, split, mappings) for path, split in splits.items()]
    return Source(name, shards, version, facts)


def _splits(paths: list[str], data_files: Any) -> Iterator[tuple[str, str]]:
    """Each file with its split: as the card says, or else as its path does."""
    if isinstance(data_files, list) and all(isinstance(entry, dict) for entry in data_files):
        for entry in data_files:
            split = known_split(entry["split"]) or re.sub(r"\W", "_", entry["split"])
            yield from ((path, split) for path in _matching(paths, entry["path"]))
        return
    for path in _matching(paths, data_files or "*"):
        yield path, next(filter(None, map(known_split, re.split(r"[^a-zA-Z]+", path))), "test")


def _matching(paths: list[str], patterns: str | list[str]) -> list[str]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return [path for path in paths if any(fnmatchcase(path, pattern.replace("**/", "*")) for pattern in listed)]


def _license(card: Record) -> str | None:
    stated = card.get("license")
    return ", ".join(stated) if isinstance(stated, list) else stated


@dataclass(frozen=True)
class _Slice:
    """Rows of a dataset that `datasets` has downloaded and mapped from its cache."""

    dataset: Any
    start: int
    name: str
    split: str
    rows: int
    layout: Layout

    def read(self, columns: Sequence[str] | None = None) -> Iterator[Record]:
        dataset = self.dataset.select_columns(list(columns)) if columns else self.dataset
        yield from dataset.with_format("arrow")[self.start : self.start + self.rows].to_pylist()

    def parts(self) -> Sequence[Part]:
        return [self]


def _loaded_slices(repo: str, commit: str, config: str | None, mappings: Mappings) -> Iterator[SourceFile]:
    """A repository in another format than Parquet cannot be read by range, so `datasets` fetches all of it."""
    import datasets

    try:
        loaded = datasets.load_dataset(repo, config, revision=commit)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise SofakeError(f"`datasets` cannot load {repo}: {first_line(error)}") from error
    for name, dataset in loaded.items():
        layout = Layout(tuple(dataset.column_names), mappings)
        layout.check(repo)
        names = getattr(dataset.features[layout.columns_for("label")[0]], "names", ())
        layout = Layout(layout.columns, mappings, tuple(names))
        # `datasets` calls the files of a repository without splits "train".
        split = "test" if list(loaded) == ["train"] else known_split(name) or name
        for start in range(0, len(dataset), PART_ROWS):
            yield _Slice(dataset, start, f"{name}-{start}", split, min(PART_ROWS, len(dataset) - start), layout)
