"""Dataset repositories, on the Hub or copied to a folder."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sofake.core.errors import Damaged, SofakeError, first_line, suggest
from sofake.core.files import MARKER
from sofake.core.folders import all_files, printable, real_path
from sofake.data.columns import ColumnMap, ReadOptions, TableRow
from sofake.data.readers.dataset_card import UpstreamCard
from sofake.data.readers.hub_files import HubFile, list_repository
from sofake.data.readers.parquet import ParquetFile, schema_class_names
from sofake.data.source import PART_ROWS, DatasetSource, Part, known_split
from sofake.data.versions import combined, file_versions
from sofake.storage.configs import ConfigRecord, Upstream
from sofake.storage.steps import check_outputs

RepositoryFiles = Mapping[str, Path | HubFile]
"""By their path in the repository."""


def local_repository(root: Path, config: str | None, read_options: ReadOptions) -> DatasetSource:
    name = printable(root.resolve().name)
    ours = sorted(root.glob(f"[!.]*/{MARKER}"))
    paths = ours or sorted(path for path in all_files(root) if path.suffix == ".parquet")
    files = {printable(path.relative_to(root)): real_path(path) for path in paths}
    if ours:
        return _our_config(name, files, config, read_options)
    card = UpstreamCard.read(root / "README.md")
    inputs = functools.partial(file_versions, root, [*files.items(), ("README.md", root / "README.md")], quick=True)
    source = _their_config(Upstream(name=name, license=card.licenses), files, card, config, read_options)
    return replace(source, files_version=combined(inputs()), inputs=inputs)


def hub_repository(repo: str, revision: str | None, config: str | None, read_options: ReadOptions) -> DatasetSource:
    listing = list_repository(repo, revision)
    files = {file.path: file for file in listing.files}
    if _our_configs(files):
        return _our_config(repo, files, config, read_options)
    card = UpstreamCard.parse(listing.card, f"The card of {repo}")
    upstream = Upstream(name=repo, repository=repo, revision=listing.commit, license=card.licenses)
    if any(path.endswith(".parquet") for path in files):
        return _their_config(upstream, files, card, config, read_options)
    # Other formats than Parquet cannot be read by range, so `datasets` fetches all of it.
    splits = load_with_datasets(repo, config, revision=listing.commit)
    loaded_config = next(iter(splits.values())).config_name
    variant = None if loaded_config == "default" else loaded_config
    return DatasetSource(repo, list(_loaded_parts(repo, splits, read_options)), listing.commit, upstream, variant)


def load_with_datasets(repo: str, config: str | None, **options: object) -> Any:
    """What `datasets.load_dataset` gives, with its failures as refusals."""
    import datasets
    import yaml

    try:
        return datasets.load_dataset(repo, config, **options)
    except (OSError, ValueError, RuntimeError, yaml.YAMLError, datasets.exceptions.DatasetsError) as error:
        raise SofakeError(f"`datasets` cannot load {repo}: {first_line(error)}") from error


def _our_configs(files: RepositoryFiles) -> list[str]:
    """The configs that sofake wrote, `set` first."""
    configs = [path.removesuffix(f"/{MARKER}") for path in files if re.fullmatch(rf"[^/]+/{MARKER}", path)]
    return sorted(configs, key=lambda config: config != "set")


def _our_config(name: str, files: RepositoryFiles, config: str | None, read_options: ReadOptions) -> DatasetSource:
    """A config that sofake wrote, as its own description lists it."""
    configs = _our_configs(files)
    config = _pick_config(name, config, configs)
    marker = files[f"{config}/{MARKER}"]
    if isinstance(marker, Path):
        record = ConfigRecord.read(marker)
        check_outputs(record, marker.parent)
    else:
        record = ConfigRecord.parse(marker.open().read(), f"{name}/{marker.path}")
    shards = []
    for split, entry in record.splits.items():
        for shard in entry.files:
            path = f"{config}/{shard}"
            file = marker.parent / shard if isinstance(marker, Path) else files.get(path)
            checksum = (record.checksums or {}).get(shard)
            if file is None or (isinstance(file, HubFile) and checksum and file.size != checksum.size):
                raise Damaged(f"{name}/{path}", "it is missing, or of another size", "Push the dataset again.")
            shards.append(ParquetFile(file, path, split, read_options))
    return DatasetSource(name, shards, record.content_hash, record.upstream, description=record, configs=configs)


def _their_config(
    upstream: Upstream, files: RepositoryFiles, card: UpstreamCard, config: str | None, read_options: ReadOptions
) -> DatasetSource:
    """The Parquet files that the card lists for a config. With only one config, the name asked for does not matter."""
    configs = card.config_names
    variant = _pick_config(upstream.name, config, configs) if len(configs) > 1 else None
    splits = card.config(variant).split_of_files([path for path in files if path.endswith(".parquet")])
    if not splits:
        raise SofakeError(f"{upstream.name} has no Parquet files where its card says. Check that the copy is whole.")
    shards = [ParquetFile(files[path], path, split, read_options) for path, split in splits.items()]
    return DatasetSource(upstream.name, shards, upstream.revision or "", upstream, variant)


def _pick_config(name: str, config: str | None, configs: Sequence[str]) -> str:
    if config is not None and config not in configs:
        raise SofakeError(f"{name} has no config '{config}'. {suggest(config, configs)}")
    return config or configs[0]


@dataclass(frozen=True)
class _LoadedPart(Part):
    """Rows of a dataset that `datasets` has downloaded and mapped from its cache."""

    dataset: Any
    start: int

    def read(self, columns: Sequence[str] | None = None) -> Iterator[TableRow]:
        dataset = self.dataset.select_columns(list(columns)) if columns else self.dataset
        yield from dataset.with_format("arrow")[self.start : self.start + self.rows].to_pylist()


def _loaded_parts(repo: str, splits: Any, read_options: ReadOptions) -> Iterator[Part]:
    for name, dataset in splits.items():
        class_names = schema_class_names(dataset.features.arrow_schema)
        column_map = ColumnMap.checked(repo, dataset.column_names, class_names, read_options)
        # `datasets` calls the files of a repository without splits "train".
        split = "test" if list(splits) == ["train"] else known_split(name) or name
        for start in range(0, len(dataset), PART_ROWS):
            rows = min(PART_ROWS, len(dataset) - start)
            yield _LoadedPart(f"{name}-{start}", split, rows, column_map, dataset, start)
