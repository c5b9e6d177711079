"""Finding a model's files: in a folder, or on the Hub. Only safetensors, configs and vocabularies are fetched."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from sofake.core.errors import SofakeError, first_line
from sofake.core.files import MARKER, PathLike, read_json
from sofake.core.hashing import digest, file_digest
from sofake.core.retries import is_transient
from sofake.models.image_hashes import TRAINING_HASHES_FILE

logger = logging.getLogger(__name__)

_MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.jinja", "*.model", TRAINING_HASHES_FILE)
# Many repositories also hold their training checkpoints and exports, each as large as the model.
_OTHER_COPIES = ("checkpoint*/*", "runs/*", "onnx/*", "openvino/*", "original/*")
_TOKENIZER_FILES = ("tokenizer*", "*_tokens*.json", "vocab.*", "merges.txt", "chat_template.*")
_PROCESSING_FILES = ("*_config.json", "*.index.json", *_TOKENIZER_FILES)
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class ModelFiles:
    """A model on this machine.

    Attributes:
        folder: the model; for an adapter, its base.
        commit: where it came from the Hub.
        adapter: a PEFT adapter that goes on it.
    """

    folder: Path
    commit: str | None = None
    adapter: Path | None = None

    def revision(self) -> str:
        """The commit, or else a hash of its weights and configs."""
        own = self.commit or _files_digest(self.folder)
        return digest(own, _files_digest(self.adapter)) if self.adapter else own

    def processing_digest(self) -> str:
        """A hash of the local files that change answers and are no part of the revision, such as the processor's."""
        folders = [folder for folder in (None if self.commit else self.folder, self.adapter) if folder]
        files = (file for folder in folders for pattern in _PROCESSING_FILES for file in sorted(folder.glob(pattern)))
        return digest([file_digest(file) for file in files if file.is_file()])


def model_files(name: PathLike, revision: str | None = None, files: Sequence[str] = _MODEL_FILES) -> ModelFiles:
    """As `model_folder`, and where that holds an adapter, its base is found too."""
    folder = model_folder(name, revision, files)
    if (folder / "config.json").exists() or not (folder / "adapter_config.json").exists():
        return ModelFiles(folder, None if Path(name).is_dir() else folder.name)
    config = read_json(folder / "adapter_config.json")
    base = config.get("base_model_name_or_path") if isinstance(config, dict) else None
    if not isinstance(base, str) or not base:
        raise SofakeError(f"{folder / 'adapter_config.json'} names no base. Add its base_model_name_or_path.")
    # A local base is named as it was from the folder that training ran in, which is usually above the adapter.
    nearby = (place / base for place in (*folder.resolve().parents, Path()))
    local = next((path for path in nearby if (path / "config.json").exists()), None)
    if local:
        return ModelFiles(local, None, folder)
    fetched = model_folder(base, config.get("revision"))
    return ModelFiles(fetched, fetched.name, folder)


def model_folder(name: PathLike, revision: str | None = None, files: Sequence[str] = _MODEL_FILES) -> Path:
    """The folder that holds a model on this machine, after downloading it if need be.

    Args:
        name: a folder, or a Hub id.
        revision: for a Hub id, the commit, branch or tag. By default, the latest.
        files: for a Hub id, patterns for the files to fetch.

    Returns:
        The folder. For a Hub id, its name is the commit.
    """
    if Path(name).is_dir():
        return Path(name)
    if str(name).count("/") != 1 or Path(name).parent.is_dir():
        raise SofakeError(f"There is no model at {name}. Give a folder or a Hub id; `sofake run` trains one.")
    import httpx2
    from huggingface_hub.errors import DryRunError

    try:
        return _download(str(name), revision, files)
    except (OSError, ValueError, httpx2.HTTPError, DryRunError) as error:
        raise SofakeError(
            f"'{name}' could not be fetched from the Hub ({first_line(error).rstrip('.')}). "
            "Check the name and the network; for a private model, log in with `hf auth login`."
        ) from error


def revision_of(name: str) -> str | None:
    """The commit of a Hub model that is in the local cache."""
    from huggingface_hub import try_to_load_from_cache

    for file in () if Path(name).exists() else ("config.json", "model_index.json"):
        with contextlib.suppress(ValueError):  # not a Hub id
            if isinstance(path := try_to_load_from_cache(name, file), str):
                return Path(path).parent.name
    return None


def _files_digest(folder: Path) -> str:
    files = sorted([*folder.rglob("*.safetensors"), *folder.rglob("config.json"), *folder.glob(MARKER)])
    return digest([file_digest(file) for file in files])


def _download(repository: str, revision: str | None, files: Sequence[str]) -> Path:
    import httpx2
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    wanted: dict[str, Any] = {"revision": revision, "allow_patterns": [*files], "ignore_patterns": [*_OTHER_COPIES]}
    try:
        # This request is not retried, so it fails fast. With no network, a download would go on trying for a minute.
        HfApi().model_info(repository, revision=revision, timeout=_PATIENCE_SECONDS)
    except (httpx2.TransportError, ConnectionError, HfHubHTTPError) as error:
        with contextlib.suppress(OSError):
            return Path(snapshot_download(repository, **wanted, local_files_only=True))
        server_is_busy = isinstance(error, HfHubHTTPError | httpx2.ReadTimeout) and is_transient(error)
        if not server_is_busy:
            raise
    plan: Any = snapshot_download(repository, **wanted, dry_run=True, tqdm_class=_NoBar)
    size = sum(file.file_size or 0 for file in plan if file.will_download)
    if size:
        logger.warning("Downloading %s: %s.", repository, tqdm.format_sizeof(size, "B"))
    return Path(snapshot_download(repository, **wanted, tqdm_class=tqdm if size else _NoBar))


class _NoBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*arguments, **options)
