"""Scoring detectors and prediction files, and ranking the results."""

import json
import logging
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.benchmark.leaderboard import as_csv, as_html, as_markdown, rank
from sofake.benchmark.outcomes import CLEAN, Outcomes, Piece
from sofake.benchmark.predictions import Predictions
from sofake.benchmark.report import render_report, section
from sofake.benchmark.results import RESULT_FILE, Result, brief, compile_result, read_result
from sofake.benchmark.runner import run_detector
from sofake.core.boxes import read_frame
from sofake.core.errors import SofakeError
from sofake.core.execute import Executor
from sofake.core.files import MARKER, PathLike, atomic, read_json, write_file, write_json
from sofake.core.hashing import digest, file_digest
from sofake.core.names import DATASET, SCORES_FILE
from sofake.core.propagation import CHAINS, CONDITIONS
from sofake.core.version import __version__
from sofake.data.layout import Mappings
from sofake.data.reader import open_source
from sofake.data.sampling import choose_rows
from sofake.hub.repositories import complete_model
from sofake.jobs.workspace import locate
from sofake.models.detectors.spec import DetectorSpec

logger = logging.getLogger(__name__)

SECTION_FILE = "parts/section.json"
_ROBUSTNESS = {False: [CLEAN], "chains": [CLEAN, *CHAINS, "format-control"], "all": list(CONDITIONS)}


def evaluate(
    model: PathLike,
    dataset: PathLike = DATASET,
    *,
    out: PathLike = ".",
    config: str | None = None,
    split: str | None = None,
    per_class: int | None = None,
    robustness: bool | str = False,
    executor: str = "local",
    workers: int = 1,
    columns: Mapping[str, str] | None = None,
    dataset_label_map: Mapping[str, str] | None = None,
    box_frame: int | tuple[int, int] | None = None,
    max_tokens: int = 256,
    replace: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Run a detector over one split and score it. `options` are `load_detector`'s.

    `model` is one of ours, a transformers VLM or image classifier, a model's name at `endpoint`, or the dotted path of
    a function. `robustness` is True, or "chains" to leave out the sweeps. The result's `folder` holds the report.
    Verdicts from an earlier call are used again, failures included, unless `replace`.
    """
    if (conditions := _ROBUSTNESS.get("all" if robustness is True else robustness)) is None:
        raise SofakeError(f"Unknown robustness '{robustness}'. Choose all or chains.")
    options = {
        name: value for name, value in options.items() if value is not None and (name, value) != ("explain", "always")
    }
    name = str(model) if options.get("endpoint") else locate(model, out)
    spec = DetectorSpec(name, box_frame=read_frame(box_frame), max_tokens=max_tokens, ungated=True, **options)
    runner = Executor(executor, workers)
    target = _Target.open(
        locate(dataset, out), config, split, per_class, Mappings(columns or {}, dataset_label_map or {})
    )
    settings = {key: value for key, value in options.items() if key not in ("device", "endpoint")}
    identity = spec.identity() | {"options": settings | ({"box_frame": box_frame} if box_frame else {})}
    outcomes = target.outcomes(Path(out), identity, [max_tokens, options.get("endpoint")])
    if replace:
        shutil.rmtree(outcomes.folder, ignore_errors=True)
    elif (spec.endpoint or spec.is_callable) and outcomes.folder.exists():
        logger.warning("Using the verdicts already in %s. If the model has changed, pass --replace.", outcomes.folder)
    run_detector(spec, outcomes, conditions, runner)
    result = _conclude(outcomes, target.about(identity), conditions)
    folder = Path(name)
    plain = not settings and per_class is None and target.dataset["origin"]  # a user's own folder stays private
    if plain and (folder / MARKER).exists() and folder.resolve().parent == Path(out).resolve():
        _put_on_card(folder, result)
    return result


def score(
    predictions: PathLike,
    dataset: PathLike = DATASET,
    *,
    out: PathLike = ".",
    config: str | None = None,
    split: str | None = None,
    name: str | None = None,
    label_map: Mapping[str, str] | None = None,
    box_frame: int | tuple[int, int] | None = None,
    heat_maps: bool = False,
    two_class: bool = False,
    columns: Mapping[str, str] | None = None,
    dataset_label_map: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Score a file of predictions, matched to the split's rows by id or by file name."""
    path = Path(predictions)
    if not path.is_file():
        raise SofakeError(f"There is no file {path}. Check the path.")
    target = _Target.open(locate(dataset, out), config, split, None, Mappings(columns or {}, dataset_label_map or {}))
    settings = {"label_map": label_map, "box_frame": box_frame, "heat_maps": heat_maps, "two_class": two_class}
    identity = {
        "name": name or path.stem,
        "revision": file_digest(path),
        "options": {k: v for k, v in settings.items() if v},
    }
    outcomes = target.outcomes(Path(out), identity, [str(path.resolve())])
    try:
        notes = Predictions(path, label_map or {}, read_frame(box_frame), heat_maps, two_class).score(outcomes)
    except SofakeError:
        if not (outcomes.folder / RESULT_FILE).exists():
            shutil.rmtree(outcomes.folder, ignore_errors=True)
        raise
    return _conclude(outcomes, target.about(identity), [CLEAN], notes)


def leaderboard(results: Iterable[PathLike], *, out: PathLike = ".", by: str | None = None) -> dict[str, Any]:
    """Rank results on the same data, and write `runs/leaderboard.html`, `.md` and `.csv`."""
    if not (read := [read_result(path) for path in results]):
        raise SofakeError("Name at least one result. `sofake eval` writes them under runs/results.")
    board = rank(read, by)
    texts = {"html": as_html([board]), "md": as_markdown([board]), "csv": as_csv(board)}
    for suffix, text in texts.items():
        write_file(Path(out, "runs", f"leaderboard.{suffix}"), text)
    return board | {"files": [str(Path(out, "runs", f"leaderboard.{suffix}")) for suffix in texts]}


@dataclass(frozen=True)
class _Target:
    """The rows that a model is scored on."""

    dataset: dict[str, Any]
    protocol: dict[str, Any]
    pieces: list[Piece]
    key: str

    @classmethod
    def open(
        cls, name: str, config: str | None, split: str | None, per_class: int | None, mappings: Mappings
    ) -> "_Target":
        source = open_source(name, config, mappings=mappings)
        split = source.pick_split(split)
        if per_class is None:
            pieces = [Piece(number, part) for number, part in enumerate(source.parts(split))]
        else:
            pieces = [
                Piece(number, *rows) for number, rows in enumerate(choose_rows(source.shards_of(split), per_class, 0))
            ]
        dataset = {
            "name": source.name,
            "config": source.facts.get("config"),
            "split": split,
            "origin": source.facts.get("origin"),
        }
        key = digest(dataset, config, source.version, per_class, dict(mappings.columns), dict(mappings.labels))
        return cls(dataset, {"per_class": per_class}, pieces, key)

    def about(self, model: dict[str, Any]) -> Result:
        return {"model": model, "dataset": self.dataset, "protocol": self.protocol, "sofake_version": __version__}

    def outcomes(self, workspace: Path, model: dict[str, Any], more: list[Any]) -> Outcomes:
        """A folder of its own for each model, data and settings: a rerun resumes, and nothing else is overwritten."""
        words = (model["name"], self.dataset["config"] or self.dataset["name"], self.dataset["split"])
        name = "-".join(re.sub(r"[^\w.]+", "-", word)[-60:] for word in words).lstrip(".-")
        return Outcomes(
            workspace / "runs" / "results" / f"{name}-{digest(self.key, model, more, __version__)[:8]}", self.pieces
        )


def _conclude(outcomes: Outcomes, about: Result, conditions: Sequence[str], notes: Sequence[str] = ()) -> Result:
    # Conditions that an earlier run finished stay in the result.
    done = [
        name
        for name in CONDITIONS
        if name in conditions or all(outcomes.path(p, name).exists() for p in outcomes.pieces)
    ]
    scored = compile_result(outcomes, about, done, notes)
    with atomic(outcomes.folder / "predictions.jsonl") as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(outcome["prediction"]) + "\n" for outcome in outcomes.read())
    shown = section(scored, outcomes)
    write_json(outcomes.folder / SECTION_FILE, shown | {"result": brief(scored.result)})
    write_file(outcomes.folder / "report.html", render_report([shown]))
    write_file(outcomes.folder / RESULT_FILE, json.dumps(scored.result))
    return brief(scored.result) | {"folder": str(outcomes.folder)}


def _put_on_card(model: Path, result: Result) -> None:
    def place(entry: Result) -> list[Any]:
        return [entry["dataset"][key] for key in ("name", "config", "split")]

    earlier = read_json(model / SCORES_FILE) if (model / SCORES_FILE).exists() else []
    kept = {
        digest(place(entry)): entry
        for entry in [*earlier, {k: v for k, v in result.items() if k not in ("folder", "notes")}]
    }
    write_json(model / SCORES_FILE, list(kept.values()))
    complete_model(model)
