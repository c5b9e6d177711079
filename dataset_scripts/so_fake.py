"""A `datasets` builder for the published So-Fake data, in sofake's schema.

`load_dataset` no longer runs scripts, so make the builder yourself:

    from so_fake import SoFake

    rows = SoFake(config_name="ood").as_streaming_dataset("test")

`source` names a local copy or another repository, and `revision` an earlier commit.
"""

import logging
from dataclasses import dataclass

import datasets

from sofake.data.columns import ReadOptions
from sofake.data.opening import open_dataset
from sofake.data.parquet_schema import features, to_row
from sofake.data.published import PUBLISHED, SO_FAKE, full_name
from sofake.data.source import Selection
from sofake.data.writing.pull import Pull
from sofake.schema.sample import Drop

logger = logging.getLogger(__name__)


@dataclass
class SoFakeConfig(datasets.BuilderConfig):
    source: str | None = None
    revision: str | None = None
    source_version: str | None = None


class SoFake(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIG_CLASS = SoFakeConfig
    BUILDER_CONFIGS = tuple(SoFakeConfig(name=name, description=PUBLISHED[name].repository) for name in ("set", "ood"))

    def __init__(self, config_name="set", source=None, revision=None, **options):
        upstream = open_dataset(full_name(source or config_name), ReadOptions(), revision=revision).source
        self._pull = Pull(upstream)
        # The version is part of the cache's key, so changed files are never answered with the old rows.
        super().__init__(
            config_name=config_name, source=upstream.name, revision=revision, source_version=upstream.version, **options
        )

    def _info(self):
        return datasets.DatasetInfo(features=features(), citation=SO_FAKE)

    def _split_generators(self, dl_manager):
        source = self._pull.source
        return [datasets.SplitGenerator(split, {"files": source.files_of(split)}) for split in source.splits]

    def _generate_examples(self, files):
        for part in (part for file in files for part in file.parts()):
            for row in self._pull.rows(Selection(part)):
                if isinstance(row, Drop):
                    logger.warning("Skipped %s: %s", row.name, row.detail)
                else:
                    yield row.id, to_row(row)
