"""Sending repositories to the Hub, in commits small enough to succeed. A push that stops goes on from the last."""

import contextlib
import functools
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError

from sofake.core.errors import SofakeError, first_line
from sofake.core.retries import status_of, with_retries
from sofake.hub.changes import Remote, changed_files, read_remote, stale_files
from sofake.hub.licenses import check_licenses
from sofake.hub.repositories import Files, Repository

logger = logging.getLogger(__name__)

_FILES_IN_COMMIT = 50  # the Hub gives up on a commit after 60 s
_HOLD_ROWS = (".parquet", ".tar", ".jpg")


@dataclass(frozen=True)
class Pushed:
    """What a push did to one repository."""

    sent: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: str | None = None


def upload(
    repositories: Sequence[Repository],
    namespace: str,
    scratch: Path,
    *,
    public: bool,
    override_licenses: bool,
    replace: bool,
) -> dict[str, Pushed]:
    """Push each repository, and say by its name what was done. Every check comes before the first write."""
    api, planned = HfApi(), []
    with _explained():
        _check_access(api, namespace)
        for repository in repositories:
            target = _Target(api, f"{namespace}/{repository.name}", repository.kind)
            remote = target.read()
            if remote and remote.public and not override_licenses:
                check_licenses(repository.licenses)
            stale = stale_files(repository, remote.files if remote else (), replace)
            planned.append((repository, target, remote, stale))
        scratch.mkdir(parents=True, exist_ok=True)
        done = {}
        for repository, target, remote, stale in planned:
            if remote is None and (refusal := target.create(repository.sdk, public)):
                logger.warning("%s is left out. %s", target.repo_id, refusal)
                done[repository.name] = Pushed(skipped=refusal)
                continue
            with tempfile.TemporaryDirectory(dir=scratch) as copies:
                changed = changed_files(repository, remote, Path(copies))
                if public and remote and not remote.public:
                    # It opens before the upload, as private storage is small. Rows that were never checked go first.
                    outdated = [name for name in changed if name in remote.files and name.endswith(_HOLD_ROWS)]
                    target.change({}, [*outdated, *stale])
                    target.make_public()
                target.change(changed, stale)
            done[repository.name] = Pushed(list(changed), stale)
    return done


@dataclass(frozen=True)
class _Target:
    """One repository on the Hub. The client retries only its uploads of files, so the other calls are retried here."""

    api: HfApi
    repo_id: str
    kind: str

    def read(self) -> Remote | None:
        return with_retries(lambda: read_remote(self.api, self.repo_id, self.kind))

    def create(self, sdk: str | None, public: bool) -> str | None:
        """Returns why not, if it is a Space that the account's plan does not allow."""
        settings: dict[str, Any] = {"repo_type": self.kind, "private": not public, "space_sdk": sdk}
        try:
            with_retries(lambda: self.api.create_repo(self.repo_id, exist_ok=True, **settings))
        except HfHubHTTPError as error:
            if self.kind != "space" or status_of(error) != 402:
                raise
            return "The Hub creates this Space only on a paid plan. `sofake serve` shows the demo on your own machine."
        return None

    def make_public(self) -> None:
        with_retries(lambda: self.api.update_repo_settings(self.repo_id, repo_type=self.kind, private=False))

    def change(self, files: Files, removed: Sequence[str]) -> None:
        names = [*files, *removed]
        for start in range(0, len(names), _FILES_IN_COMMIT):
            batch = names[start : start + _FILES_IN_COMMIT]
            additions = [CommitOperationAdd(name, files[name]) for name in batch if name in files]
            self.api.preupload_lfs_files(self.repo_id, additions, repo_type=self.kind, free_memory=False)
            with_retries(functools.partial(self._commit, additions, [name for name in batch if name not in files]))

    def _commit(self, additions: list[CommitOperationAdd], removed: list[str]) -> None:
        if removed:  # a commit whose answer was lost may have gone through, and a file cannot be removed twice
            removed = [entry.path for entry in self.api.get_paths_info(self.repo_id, removed, repo_type=self.kind)]
        operations: list[CommitOperation] = [*additions, *map(CommitOperationDelete, removed)]
        if operations:
            self.api.create_commit(self.repo_id, operations, repo_type=self.kind, commit_message="Publish with sofake")


def _check_access(api: HfApi, namespace: str) -> None:
    mend = "Create a write token in your Hub settings, then run `hf auth login` or set HF_TOKEN."
    if not get_token():
        raise SofakeError(f"You are not logged in to the Hub. {mend}")
    user = with_retries(api.whoami)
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
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        said = getattr(cause, "server_message", None) or first_line(cause)
        if status_of(cause) == 401:
            message = "The Hub refused your token. Log in again with `hf auth login`, using a write token."
        elif status_of(cause) in (402, 403):
            message = (
                f"The Hub refused the push: {said}. If your private storage is full (100 GB are free), pass --public "
                "or free some. Otherwise check that your token may write there."
            )
        else:
            message = f"The push was cut short: {said}. Run it again; nothing is sent twice."
        raise SofakeError(message) from error
