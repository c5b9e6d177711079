"""Sending repositories to the Hub. Each changes in one commit, so an interrupted push leaves it as it was."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

from sofake.core.errors import SofakeError, first_line
from sofake.core.files import MARKER
from sofake.core.names import SCORES_FILE, SHEET_FILE
from sofake.hub.licenses import check_licenses
from sofake.hub.positions import shard_without_positions
from sofake.hub.repositories import Repository
from sofake.storage.configs import ConfigRecord
from sofake.storage.steps import Checksum

# Only files of our own kinds are ever removed. What someone added on the Hub by hand stays.
_NUMBER = "[0-9]" * 5
_OURS = (
    *("model.safetensors*", f"model-{_NUMBER}-of-*.safetensors", "evidence/*", "segmenter/*", SCORES_FILE),
    *("recipes/sft.yaml", "recipes/grpo.yaml", "vendor/sofake/*", "core_*.py", "metrics_*.py", "tables/*.csv"),
)
_IN_A_CONFIG = (f"*-{_NUMBER}.parquet", f"webdataset/*-{_NUMBER}.tar", MARKER, SHEET_FILE, "recipe.yaml")


def upload(
    repositories: Sequence[Repository],
    namespace: str,
    scratch: Path,
    *,
    public: bool,
    override_licenses: bool,
    replace: bool,
) -> dict[str, list[str]]:
    """Returns the files removed from each repository. Every check comes before the first write."""
    api, was_public, stale = HfApi(), {}, {}
    with _explained():
        _check_access(api, namespace)
        for repository in repositories:
            was_public[repository.name], remote = _remote_state(api, namespace, repository)
            stale[repository.name] = _stale(remote, repository, replace)
            if was_public[repository.name] and not override_licenses:
                check_licenses(repository.licenses)
        scratch.mkdir(parents=True, exist_ok=True)
        for repository in repositories:
            where: dict[str, Any] = {"repo_id": f"{namespace}/{repository.name}", "repo_type": repository.kind}
            # It opens only after the commit, so that rows from an earlier private push are never shown at its head.
            api.create_repo(**where, private=True, exist_ok=True, space_sdk=repository.sdk)
            with tempfile.TemporaryDirectory(dir=scratch) as copies:
                changes: list[CommitOperation] = [
                    *_additions(repository, Path(copies)),
                    *map(CommitOperationDelete, stale[repository.name]),
                ]
                api.create_commit(**where, operations=changes, commit_message="Publish with sofake")
            if public and not was_public[repository.name]:
                api.update_repo_settings(**where, private=False)
    return stale


def _additions(repository: Repository, copies: Path) -> list[CommitOperationAdd]:
    """A shard that loses its GPS tags is sent with its new checksum. The client skips what the Hub already has."""
    files = dict(repository.files)
    for name, shard in repository.files.items():
        if isinstance(shard, Path) and shard.suffix == ".parquet":
            files[name] = sent = shard_without_positions(shard, copies / name)
            if sent != shard:
                marker = f"{shard.parent.name}/{MARKER}"
                config = ConfigRecord.read(sent.parent if (copies / marker).exists() else shard.parent)
                checksums = (config.checksums or {}) | {shard.name: Checksum.of(sent)}
                config.model_copy(update={"checksums": checksums}).write(sent.parent)
                files[marker] = copies / marker
    return [CommitOperationAdd(name, content) for name, content in sorted(files.items())]


def _stale(remote: list[str], repository: Repository, replace: bool) -> list[str]:
    configs = [name.split("/")[0] for name in remote if repository.kind == "dataset" and name.endswith(f"/{MARKER}")]
    if not replace and (lost := [config for config in configs if f"{config}/{MARKER}" not in repository.files]):
        raise SofakeError(
            f"The dataset on the Hub has the config '{lost[0]}', which this workspace lacks. "
            "Pull it into the workspace first, or pass --replace to remove it from the Hub."
        )
    ours = [*_OURS, *(f"{config}/{pattern}" for config in configs for pattern in _IN_A_CONFIG)]
    return [name for name in remote if name not in repository.files and any(fnmatchcase(name, own) for own in ours)]


def _remote_state(api: HfApi, namespace: str, repository: Repository) -> tuple[bool, list[str]]:
    """Whether the repository is public, and its files."""
    try:
        info: Any = api.repo_info(f"{namespace}/{repository.name}", repo_type=repository.kind)
    except RepositoryNotFoundError:
        return False, []
    return not info.private, [file.rfilename for file in info.siblings or ()]


def _check_access(api: HfApi, namespace: str) -> None:
    mend = "Create a write token in your Hub settings, then run `hf auth login` or set HF_TOKEN."
    if not get_token():
        raise SofakeError(f"You are not logged in to the Hub. {mend}")
    user = api.whoami()
    token = user.get("auth", {}).get("accessToken", {})
    scopes = token.get("fineGrained", {}).get("scoped", [])
    writes = any("repo.write" in scope.get("permissions", ()) for scope in scopes)
    if token.get("role") == "read" or (token.get("role") == "fineGrained" and not writes):
        raise SofakeError(f"Your Hub token is read-only. {mend}")
    names = [user["name"], *(org["name"] for org in user.get("orgs", ()) if org.get("roleInOrg") != "read")]
    if namespace.lower() not in map(str.lower, names):
        raise SofakeError(f"Your token cannot write to '{namespace}'. It can write to: {', '.join(names)}.")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HfHubHTTPError, httpx2.HTTPError, ConnectionError, RuntimeError) as error:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            raise SofakeError(
                "The Hub refused your token. Log in again with `hf auth login`, using a write token."
            ) from error
        raise SofakeError(
            f"The push was cut short: {first_line(error)}. Run it again; nothing is sent twice."
        ) from error
