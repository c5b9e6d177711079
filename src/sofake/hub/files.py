"""The files of a repository that is to be published. Each is on disk, or was made in memory."""

from collections.abc import Mapping
from pathlib import Path

FileContent = Path | bytes
PublishedFiles = Mapping[str, FileContent]
"""By their paths in the repository."""

TEXT_SUFFIXES = (".md", ".json", ".yaml", ".txt", ".html", ".csv", ".jinja")


def bytes_of(content: FileContent) -> bytes:
    return content if isinstance(content, bytes) else content.read_bytes()


def size_of(content: FileContent) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def files_in(folder: Path) -> dict[str, FileContent]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def is_written(path: Path, content: FileContent) -> bool:
    return path.is_file() and path.read_bytes() == bytes_of(content)
