"""The datasets that the So-Fake authors published."""

from dataclasses import dataclass, replace

from sofake.core.files import PathLike
from sofake.data.columns import ReadOptions
from sofake.data.readers.dispatch import open_source
from sofake.data.source import DatasetSource
from sofake.storage.configs import Upstream

SO_FAKE = "Huang et al., So-Fake: Benchmarking and Explaining Social Media Image Forgery Detection, arXiv:2505.18660"


@dataclass(frozen=True)
class Published:
    repository: str
    license: str | None
    """Used where the repository's own card states none."""
    citation: str


PUBLISHED = {
    "set": Published("saberzl/So-Fake-Set", "cc-by-4.0", SO_FAKE),
    "ood": Published("saberzl/So-Fake-OOD", "cc-by-nc-4.0", SO_FAKE),
    "sid": Published("saberzl/SID_Set", None, "Huang et al., SIDA, the paper that introduced SID_Set"),
}


def open_upstream(name: PathLike, config: str | None, revision: str | None, read_options: ReadOptions) -> DatasetSource:
    """As `open_source`, and it knows the published datasets: as `set`, `ood` and `sid`, or by a copy's name."""
    if isinstance(name, str) and name in PUBLISHED:
        name = PUBLISHED[name].repository
    source = open_source(name, config, revision=revision, read_options=read_options)
    if (short := published_name(source)) is None:
        return source
    upstream = source.upstream or Upstream(name=source.name)
    known = {"license": upstream.license or PUBLISHED[short].license, "citation": PUBLISHED[short].citation}
    return replace(source, upstream=upstream.model_copy(update=known))


def published_name(source: DatasetSource) -> str | None:
    """`set`, `ood` or `sid`, if the source is that repository or a copy under its name."""
    for short, entry in PUBLISHED.items():
        if source.name in (entry.repository, entry.repository.split("/")[1]):
            return short
    return None
