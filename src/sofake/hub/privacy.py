"""Keeping tokens and local paths off the Hub."""

import re
from pathlib import Path

from huggingface_hub import get_token

from sofake.core.errors import SofakeError
from sofake.data.schema import TEXT_COLUMNS
from sofake.hub.repositories import Repository

_TEXT = (".md", ".json", ".yaml", ".txt", ".html", ".csv", ".jinja")
_VOCABULARIES = ("tokenizer.json", "vocab.json", "merges.txt")
_TOKEN = re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[A-Za-z0-9_-]{30,})")
_HOME = re.compile(r"(?:(?<![\w.:/-])|file://)/(?:home|Users)/[\w.-]+/|\b[A-Z]:\\+Users\\")


def check_secrets(repository: Repository, workspace: Path) -> None:
    for name, content in repository.files.items():
        if name.endswith(_TEXT) and name not in _VOCABULARIES:
            text = (content if isinstance(content, bytes) else content.read_bytes()).decode(errors="replace")
            _check_text(f"{repository.name}/{name}", text, workspace)
        elif name.endswith(".parquet") and isinstance(content, Path):
            _check_text(f"A row of {repository.name}/{name}", _shard_text(content), workspace)


def _check_text(name: str, text: str, workspace: Path) -> None:
    token = get_token()
    if _TOKEN.search(text) or (token and len(token) >= 12 and token in text):
        raise SofakeError(f"{name} holds what looks like an access token. Take it out, then push again.")
    folders = [f"{folder}/" for folder in (workspace.resolve(), Path.home()) if len(folder.parts) > 2]
    if _HOME.search(text) or any(folder in text for folder in folders):
        raise SofakeError(f"{name} holds a path on this machine. Take it out, then push again.")


def _shard_text(shard: Path) -> str:
    import pyarrow.parquet as pq

    table = pq.read_table(shard, columns=["id", "group", "provenance", *TEXT_COLUMNS])
    return "\n".join(text for column in table.columns for text in column.to_pylist() if text)
