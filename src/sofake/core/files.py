"""Writing files so that a crash or a full disk leaves either the old file or the new one."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sofake.core.errors import Conflict, Damaged, SofakeError

PathLike = str | os.PathLike[str]

MARKER = "sofake.json"
"""The file that describes a dataset config or a model, and marks its folder as ours to replace."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` when the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.touch()
        usual_mode = partial.stat().st_mode
        yield partial
        partial.chmod(usual_mode)  # safetensors saves for its owner alone
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path` when the block ends well."""
    check_ours(path)
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        swap_in(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def swap_in(new: Path, path: Path) -> None:
    old = path.with_name(f".{path.name}.old")
    if path.exists():
        shutil.rmtree(old, ignore_errors=True)
        path.rename(old)
    new.rename(path)
    shutil.rmtree(old, ignore_errors=True)


def link(source: Path, target: Path) -> None:
    """A second name for a file that is never changed in place; a copy where the file system has no links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def check_ours(folder: Path) -> None:
    if folder.exists() and not (folder / MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise SofakeError(f"{folder} holds files that sofake did not write. Move them, or choose another --out.")


def check_absent(path: Path, replace: bool) -> None:
    if path.exists() and not replace:
        raise Conflict(f"{path} already exists. Pass --replace to write it again, or choose another place.")


def write_file(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=2) + "\n")


def write_lines(path: Path, values: Iterable[object]) -> None:
    """Write JSON Lines, one value at a time."""
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(value) + "\n" for value in values)


def read_json(path: Path, hint: str = "Restore it, or make it again.") -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise SofakeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise Damaged(path, f"it is not valid JSON ({error})", hint) from error


def file_stamp(path: Path) -> tuple[int, int] | None:
    """The file's size and time of change, or None if it cannot be reached."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Refuse to work in a folder that another live process is working in."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise SofakeError(f"Another sofake process is working in {folder}. Wait for it, or stop it.") from error
    with lock:
        yield
