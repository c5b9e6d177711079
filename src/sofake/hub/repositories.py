"""What a workspace publishes. Files are named here one by one, so nothing else, such as a checkpoint, can leave."""

import importlib.metadata
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from sofake.benchmark.leaderboard import as_csv, as_html, as_markdown, conditions_of, entrant, rank
from sofake.core.files import MARKER, write_file
from sofake.core.hashing import digest
from sofake.core.names import DATASET, HEAD, POLICY, SCORES_FILE, SHEET_FILE
from sofake.core.resources import bundled, render
from sofake.data.store import check_content
from sofake.hub.cards import dataset_card, model_card, space_card
from sofake.hub.metric_bundle import MODULES, metric_files
from sofake.hub.vendoring import vendored_files
from sofake.models.stored import HEAD_FOLDER, SEGMENTER_FOLDER, read_model
from sofake.storage.configs import read_configs
from sofake.storage.results import Result
from sofake.storage.steps import check_outputs, is_whole

_MODEL_FILES = (
    *("*.safetensors", "*.safetensors.index.json", "*config.json", "tokenizer.json", "*.jinja"),
    *("vocab.json", "merges.txt", "*_tokens*.json", "tokenizer.model", SCORES_FILE, MARKER),
)

PARTS = ("dataset", "r1", "evidence", "metrics", "leaderboard", "demo")

Files = Mapping[str, Path | bytes]


@dataclass(frozen=True)
class Repository:
    name: str
    kind: str
    files: Files
    sdk: str | None = None
    licenses: Mapping[str, int] = field(default_factory=dict)


def repositories(workspace: Path, namespace: str, parts: Collection[str]) -> Iterator[Repository]:
    """The repositories of these `PARTS`, each once its shards and weights have been read through and found whole."""
    if "dataset" in parts and read_configs(workspace / DATASET):
        yield _dataset(workspace / DATASET, namespace)
    models = [name for name in (POLICY, HEAD) if (workspace / name / MARKER).exists()]
    for name in (name for name in models if name.removeprefix("sofake-") in parts):
        check_outputs(read_model(workspace / name), workspace / name, content=True)
        folders = [workspace / name / part for part in ("", HEAD_FOLDER, SEGMENTER_FOLDER)]
        stored = [path for folder in folders for pattern in _MODEL_FILES for path in folder.glob(pattern)]
        files = {path.relative_to(workspace / name).as_posix(): path for path in stored}
        yield Repository(name, "model", files | model_extras(workspace / name, namespace))
    for name in MODULES if "metrics" in parts else ():
        if (workspace / name / MARKER).exists():
            yield Repository(
                name, "space", {file: text.encode() for file, text in metric_files(name, namespace).items()}, "static"
            )
    paths = sorted(workspace.glob(f"runs/results/*/{Result.file_name}"), key=lambda path: path.stat().st_mtime)
    # A result on someone's own folder or manifest stays private.
    if "leaderboard" in parts and (results := [result for result in map(Result.read, paths) if result.dataset.origin]):
        yield _leaderboard(results)
    if "demo" in parts and models:
        yield _demo(f"{namespace}/{models[0]}")


def model_extras(folder: Path, namespace: str | None = None) -> dict[str, Path | bytes]:
    """What makes a model's folder a whole repository: its card, its recipes and the handler."""
    model = read_model(folder)
    recipes = {f"recipes/{name}.yaml": _yaml(values) for name, values in model.recipes.items()}
    card = model_card(model, folder, namespace).encode()
    return {"README.md": card, "handler.py": bundled("hub_model/handler.py"), **recipes, **vendored_files()}


def complete_model(folder: Path) -> None:
    for name, content in model_extras(folder).items():
        data = content if isinstance(content, bytes) else content.read_bytes()
        if not (folder / name).exists() or (folder / name).read_bytes() != data:
            write_file(folder / name, data)


def _yaml(values: object) -> bytes:
    return yaml.safe_dump(values, sort_keys=False).encode()


def _dataset(folder: Path, namespace: str) -> Repository:
    files: dict[str, Path | bytes] = {"README.md": dataset_card(folder, namespace).encode()}
    licenses: dict[str, int] = defaultdict(int)
    for name, config in read_configs(folder).items():
        check_content(config, folder / name)
        shards = [file for split in config.splits.values() for file in split.files]
        archives = [f"webdataset/{Path(file).stem}.tar" for file in shards]
        optional = [file for file in (SHEET_FILE, *archives) if is_whole(folder / name / file)]
        files |= {f"{name}/{file}": folder / name / file for file in (MARKER, *shards, *optional)}
        files[f"{name}/recipe.yaml"] = _yaml(config.recipe)
        for license, rows in config.licenses.items():
            licenses[license] += rows
    return Repository(DATASET, "dataset", files, licenses=licenses)


def _leaderboard(results: list[Result]) -> Repository:
    """One table for each set of results that can be ranked together, with each model's latest result."""
    comparable: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        comparable[digest(conditions_of(result))][entrant(result)] = result
    boards = {key[:8]: rank(list(latest.values())) for key, latest in sorted(comparable.items())}
    body = "# sofake leaderboard\n\nScored by sofake, an independent implementation of the So-Fake paper.\n\n"
    texts = {
        "README.md": space_card("sofake leaderboard", "static", body + as_markdown(list(boards.values()))),
        "index.html": as_html(list(boards.values())),
        **{f"tables/{key}.csv": as_csv(board) for key, board in boards.items()},
    }
    return Repository("sofake-leaderboard", "space", {name: text.encode() for name, text in texts.items()}, "static")


def _demo(model: str) -> Repository:
    try:
        version = importlib.metadata.version("gradio")
    except importlib.metadata.PackageNotFoundError:
        version = None  # the Hub then picks its latest
    card = space_card(
        "sofake",
        "gradio",
        render("hub_model/demo_card.md", model=model),
        sdk_version=version,
        app_file="app.py",
        python_version="3.11",
        models=[model],
    )
    own: Files = {
        "README.md": card.encode(),
        "app.py": bundled("hub_model/app.py"),
        "demo.json": json.dumps({"model": model}).encode(),
    }
    return Repository("sofake-demo", "space", {**own, **vendored_files()}, "gradio")
