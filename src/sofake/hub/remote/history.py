"""What a repository's earlier commits hold. Making it public shows them all."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath

import yaml
from huggingface_hub import RepoFile

from sofake.core.names import PREVIEW_FILE
from sofake.core.secrets import without_secrets
from sofake.hub.files import TEXT_SUFFIXES
from sofake.hub.remote.changes import is_same
from sofake.hub.remote.client import PushStamp, RemoteRepository
from sofake.hub.repositories import Repository
from sofake.hub.vendoring import VENDOR_FOLDER

_CODE = (".py", ".js", ".css", ".gitattributes")


def uncleared_file(repository: Repository, remote: RemoteRepository) -> str | None:
    """Words that name a file in the history which is not known to be fit for publishing, or None if all are.

    A cleared push vouches for its own commits. In any other commit, a file must be one that is being published now,
    or code, or a text without secrets.
    """
    checked = set()
    for revision in _uncleared_revisions(remote):
        files = remote.files(revision)
        configs_with_rows = {PurePosixPath(name).parent for name in files if name.endswith(".parquet")}
        for name, file in files.items():
            path = PurePosixPath(name)
            is_preview_of_rows = path.name == PREVIEW_FILE and path.parent in configs_with_rows
            if (name, file.blob_id) in checked or is_preview_of_rows:
                continue
            checked.add((name, file.blob_id))
            if not _is_publishable(file, revision, repository, remote):
                return f"{name} in the commit {revision[:8]}"
    return None


def _uncleared_revisions(remote: RemoteRepository) -> Iterator[str]:
    """Of an uncleared push, the last commit will do: it has every file that the push sent."""
    pushes = set()
    for commit in remote.every_commit():
        stamp = PushStamp.of(commit)
        if stamp is None or not (stamp.cleared or stamp in pushes):
            yield commit.commit_id
        pushes.add(stamp)


def _is_publishable(file: RepoFile, revision: str, repository: Repository, remote: RemoteRepository) -> bool:
    name = file.path
    if name.startswith(f"{VENDOR_FOLDER}/") or name.endswith(_CODE):
        return True
    if name in repository.files and is_same(repository.files[name], file):
        return True
    if not name.endswith(TEXT_SUFFIXES):
        return False
    return not _has_secrets(name, remote.download(name, revision).decode(errors="replace"))


def _has_secrets(name: str, text: str) -> bool:
    try:
        if name.endswith((".json", ".yaml")):
            value = json.loads(text) if name.endswith(".json") else yaml.safe_load(text)
        else:
            value = text.replace("\\", "").splitlines()  # a card escapes links and underscores
    except (ValueError, yaml.YAMLError):
        return True
    return bool(without_secrets(value) != value)
