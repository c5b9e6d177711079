"""Scoring detectors and prediction files, and ranking the results."""

import dataclasses
import functools
import logging
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.benchmark.leaderboard import as_csv, as_html, as_markdown, rank, without_training_rows
from sofake.benchmark.outcomes import CLEAN, CleanOutcome, EvalChunk, Outcomes
from sofake.benchmark.overlap import FittedImages, Overlaps, find_overlap, fitted_images_behind, fitted_images_of
from sofake.benchmark.predictions.matching import Predictions
from sofake.benchmark.report import render_report, section
from sofake.benchmark.results import compile_result, score_conditions
from sofake.benchmark.resuming import ask_afresh_or_resume, mark_if_finished
from sofake.benchmark.runner import run_detector
from sofake.benchmark.tables import (
    check_table,
    ranking_table,
    table_as_csv,
    table_as_latex,
    table_as_markdown,
    with_table,
)
from sofake.benchmark.wording import few_training_rows_warning, training_rows_warning
from sofake.core.errors import SofakeError
from sofake.core.executors import Executor
from sofake.core.files import MARKER, PathLike, file_stamp, write_file, write_lines
from sofake.core.hashing import digest, file_digest
from sofake.core.names import DATASET
from sofake.core.version import __version__
from sofake.data.columns import ReadOptions
from sofake.data.opening import open_dataset
from sofake.data.sampling import select_rows
from sofake.data.source import DatasetSource
from sofake.detection.detector import Detector
from sofake.detection.spec import DetectorSpec
from sofake.hub.repositories import complete_model
from sofake.imaging.boxes import Frame, read_frame
from sofake.imaging.conventions import Conventions, OptionNames
from sofake.imaging.degradations import CHAINS, CONDITIONS
from sofake.jobs.workspace import locate, locate_model
from sofake.storage.results import EvalProtocol, Result, ResultSummary, ScoredModel, ScoredSplit, add_score

logger = logging.getLogger(__name__)

_ROBUSTNESS = {False: [CLEAN], "chains": [CLEAN, *CHAINS, "format-control"], "all": list(CONDITIONS)}


def evaluate(
    model: PathLike | Detector | None = None,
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
    mask_color: str | None = None,
    exif_frame: str | None = None,
    dataset_box_frame: int | Frame | None = None,
    box_frame: int | Frame | None = None,
    predicted_mask_color: str | None = None,
    heat_maps: bool = False,
    max_tokens: int = 256,
    replace: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Run a detector over one split and score it. A rerun keeps earlier answers, and asks again where it got none.

    A function, an endpoint or a loaded detector may have changed unseen, so after a finished run it is asked afresh.

    Args:
        model: anything that `load_detector` takes, or a detector that it returned. It is given pixels alone.
        dataset, config, split: what to score; by default the test split of the workspace's first config.
        out: the workspace.
        per_class: score a seeded sample of this many rows of each class.
        robustness: True to score degraded copies too, or "chains" to leave out the sweeps.
        executor, workers: `local` or `ray`, and how many workers.
        columns, dataset_label_map: other names for the dataset's columns and labels.
        mask_color: what marks the edit in the dataset's masks: white, black, red, green, blue or nonzero.
        exif_frame: whether its masks and boxes follow a turned photograph's `upright` or `stored` pixels.
        dataset_box_frame: the side, or the width and height, of the frame that its boxes are written in.
        box_frame, max_tokens: the frame of the detector's boxes, and a language model's longest answer.
        predicted_mask_color, heat_maps: as for `score`, of the masks that a function returns.
        replace: forget earlier answers.
        options: those of `load_detector`.

    Returns:
        The result, as docs/formats.md describes it. Its `folder` holds the report.
    """
    if (conditions := _ROBUSTNESS.get("all" if robustness is True else robustness)) is None:
        raise SofakeError(f"Unknown robustness '{robustness}'. Choose all or chains.")
    options |= {"predicted_mask_color": predicted_mask_color, "heat_maps": heat_maps or None}
    spec = _scoring_spec(model, out, read_frame(box_frame), max_tokens, options)
    runner = Executor(executor, workers)
    read_options = _mappings(
        columns, dataset_label_map, Conventions(mask_color, exif_frame, read_frame(dataset_box_frame))
    )
    target = _Target.open(dataset, Path(out), config, split, per_class, read_options)
    settings = spec.chosen_options()
    recorded = settings | ({"box_frame": box_frame} if box_frame else {})
    identity = ScoredModel(name=spec.name, revision=spec.revision(), options=recorded)
    folder = Path(spec.model)
    stamp = file_stamp(folder / MARKER)
    outcomes = target.outcomes(Path(out), identity, [max_tokens, spec.single_entry.endpoint, spec.source_settings()])
    overlap = target.overlap_with(fitted_images_of(spec))
    if replace:
        shutil.rmtree(outcomes.folder, ignore_errors=True)
    detector = model if isinstance(model, Detector) else spec
    ask = functools.partial(run_detector, detector, executor=runner)
    if isinstance(model, Detector) or spec.may_change_unseen:
        notes = ask_afresh_or_resume(ask, outcomes, conditions)
    else:
        notes = ask(outcomes, conditions)
    result = target.conclude(outcomes, identity, overlap, notes)
    mark_if_finished(outcomes, conditions)
    plain = not settings and per_class is None and target.split.origin  # a user's own folder stays private
    same_model = stamp is not None and stamp == file_stamp(folder / MARKER)  # it may have been replaced meanwhile
    if plain and same_model and not result.is_on_training_rows and folder.resolve().parent == Path(out).resolve():
        add_score(folder, result)
        complete_model(folder)
    return result.to_dict()


def score(
    predictions: PathLike,
    dataset: PathLike = DATASET,
    *,
    out: PathLike = ".",
    config: str | None = None,
    split: str | None = None,
    name: str | None = None,
    label_map: Mapping[str, str] | None = None,
    box_frame: int | Frame | None = None,
    heat_maps: bool = False,
    two_class: bool = False,
    stretch_masks: bool = False,
    predicted_mask_color: str | None = None,
    predicted_exif_frame: str | None = None,
    comma: str | None = None,
    columns: Mapping[str, str] | None = None,
    dataset_label_map: Mapping[str, str] | None = None,
    mask_color: str | None = None,
    exif_frame: str | None = None,
    dataset_box_frame: int | Frame | None = None,
) -> dict[str, Any]:
    """Score a file of predictions, matched to the split's rows by id or by file name.

    Args:
        predictions: the file; docs/published-data.md lists its columns.
        dataset, out, config, split, columns, dataset_label_map: as for `evaluate`.
        mask_color, exif_frame, dataset_box_frame, box_frame: likewise.
        name: what to call the detector; by default the file's name.
        label_map: what the file's labels mean.
        heat_maps: read its masks as probabilities from 0 to 255.
        two_class: accept the label `fake`, though the dataset has both kinds of forgery.
        stretch_masks: stretch its masks even if they have the shape of their image turned sideways.
        predicted_mask_color, predicted_exif_frame: as `mask_color` and `exif_frame`, for the file's masks and boxes.
        comma: `decimal` or `thousands`, for a box corner such as `1,234`.

    Returns:
        The result, as `evaluate` gives it.
    """
    path = Path(predictions)
    if not path.is_file():
        raise SofakeError(f"There is no file {path}. Check the path.")
    read_options = _mappings(
        columns, dataset_label_map, Conventions(mask_color, exif_frame, read_frame(dataset_box_frame))
    )
    target = _Target.open(dataset, Path(out), config, split, None, read_options)
    conventions = Conventions(
        predicted_mask_color, predicted_exif_frame, read_frame(box_frame), heat_maps, stretch_masks
    )
    file = Predictions(path, label_map or {}, conventions, two_class, comma)
    settings: dict[str, Any] = {
        "label_map": label_map,
        "box_frame": box_frame,
        "heat_maps": heat_maps,
        "two_class": two_class,
        "stretch_masks": stretch_masks,
        "predicted_mask_color": predicted_mask_color,
        "predicted_exif_frame": predicted_exif_frame,
        "comma": comma,
    }
    options = {key: value for key, value in settings.items() if value}
    identity = ScoredModel(name=name or path.stem, revision=file_digest(path), options=options)
    outcomes = target.outcomes(Path(out), identity, [str(path.resolve())])
    try:
        notes = file.score(outcomes)
    except SofakeError:
        if not (outcomes.folder / Result.file_name).exists():
            shutil.rmtree(outcomes.folder, ignore_errors=True)
        raise
    overlap = target.overlap_with(fitted_images_behind(path, Path(out)))
    return target.conclude(outcomes, identity, overlap, notes).to_dict()


def leaderboard(
    results: Iterable[PathLike], *, out: PathLike = ".", by: str | None = None, table: str | None = None
) -> dict[str, Any]:
    """Rank results on the same data, and write `runs/leaderboard.html`, `.md`, `.csv` and `.tex`.

    Args:
        results: `result.json` files, or their folders. A folder whose run has not finished is skipped, with a note.
            So is a result on rows that its model was trained on.
        out: the workspace.
        by: the score to rank by, and to fill the table with; by default balanced accuracy.
        table: `generator`, `source` or `robustness`, to write `runs/leaderboard-<table>.md`, `.csv` and `.tex` too.

    Returns:
        The ranked `rows` with their scores and p-values, the `verdict` in words, `warnings`, `notes`, the `table` if
        one was asked for, and the `files` written.
    """
    if table is not None:
        check_table(table)
    finished, skipped = _read_results(results)
    finished, left_out = without_training_rows([each.checked_against(Path(out, each.model.name)) for each in finished])
    board = rank(finished, by)
    board = board.model_copy(update={"notes": [*left_out, *skipped, *board.notes]})
    if table is not None:
        board = with_table(board, finished, table, by)
    texts = {
        "leaderboard.html": as_html([board]),
        "leaderboard.md": as_markdown([board]),
        "leaderboard.csv": as_csv(board),
        "leaderboard.tex": table_as_latex(ranking_table(board)),
    }
    if board.table:
        writers = {"md": table_as_markdown, "csv": table_as_csv, "tex": table_as_latex}
        texts = {f"leaderboard-{table}.{suffix}": write(board.table) for suffix, write in writers.items()} | texts
    for name, text in texts.items():
        write_file(Path(out, "runs", name), text)
    return board.to_dict() | {"files": [str(Path(out, "runs", name)) for name in texts]}


def _read_results(paths: Iterable[PathLike]) -> tuple[list[Result], list[str]]:
    """The finished results, and a note for each folder that has none yet."""
    finished, notes = [], []
    for path in map(Path, paths):
        if path.is_dir() and not (path / Result.file_name).exists():
            notes.append(f"Skipped {path}: it is unfinished, with no result.json. Run its command again to finish it.")
        else:
            finished.append(Result.read(path))
    if not finished:
        advice = "Name at least one finished result. `sofake eval` writes each to a folder in runs/results."
        raise SofakeError(" ".join([*notes[:1], advice]))
    return finished, notes


def _mappings(
    columns: Mapping[str, str] | None, labels: Mapping[str, str] | None, conventions: Conventions
) -> ReadOptions:
    """How to read a dataset for scoring, where two classes will do."""
    return ReadOptions(
        columns or {},
        labels or {},
        allow_fake=True,
        conventions=conventions,
        option_names=OptionNames(renamed={"box_frame": "dataset_box_frame"}),
        label_flag="--dataset-label-map",
    )


def _scoring_spec(
    model: PathLike | Detector | None, out: PathLike, frame: Frame | None, max_tokens: int, options: Mapping[str, Any]
) -> DetectorSpec:
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, Detector):
        loaded = model.spec
        if given or frame or max_tokens != loaded.single_entry.max_tokens:
            raise SofakeError("A loaded detector keeps the options that it was loaded with. Leave them out here.")
        model.check_unchanged()
        return dataclasses.replace(loaded, scoring=True)
    name = str(model) if "endpoint" in given else locate_model(model, out)
    return DetectorSpec.resolve(name, box_frame=frame, max_tokens=max_tokens, scoring=True, **given)


@dataclass(frozen=True)
class _Target:
    """The rows that a model is scored on."""

    source: DatasetSource
    split: ScoredSplit
    protocol: EvalProtocol
    chunks: list[EvalChunk]
    key: str
    doubts: Sequence[str]
    """What may have been misread in the dataset."""

    @classmethod
    def open(
        cls,
        name: PathLike,
        workspace: Path,
        config: str | None,
        split: str | None,
        per_class: int | None,
        read_options: ReadOptions,
    ) -> "_Target":
        opened = open_dataset(
            locate(name, workspace), read_options, workspace=workspace, config=config, split=split, default_splits=()
        )
        source, [split] = opened.source, opened.splits
        selections = enumerate(select_rows(source, split, per_class))
        chunks = [EvalChunk(rows.part, rows.only, number=number) for number, rows in selections]
        origin = source.description.origin if source.description else None
        named = ScoredSplit(name=source.name, config=source.config, split=split, origin=origin)
        reading = (dict(read_options.columns), dict(read_options.labels), dataclasses.asdict(read_options.conventions))
        key = digest(dict(named), config, source.files_version, per_class, *reading)
        return cls(source, named, EvalProtocol(per_class=per_class), chunks, key, opened.warnings)

    def outcomes(self, workspace: Path, model: ScoredModel, more: list[object]) -> Outcomes:
        """A folder of its own for each model, data and settings: a rerun resumes, and nothing else is overwritten."""
        words = (model.name, self.split.config or self.split.name, self.split.split)
        name = "-".join(re.sub(r"[^\w.]+", "-", word)[-60:] for word in words).lstrip(".-")
        key = digest(self.key, model.model_dump(exclude={"note"}), more, __version__)
        return Outcomes(workspace / "runs" / "results" / f"{name}-{key[:8]}", self.chunks)

    def overlap_with(self, fitted: Sequence[FittedImages]) -> Overlaps:
        """The rows that a detector has seen. They are logged at once, since scoring them may take hours."""
        overlap = find_overlap(fitted, self.source, self.split.split, self.chunks)
        for warning in training_rows_warning(overlap.serious):
            logger.warning("%s", warning)
        return overlap

    def conclude(
        self, outcomes: Outcomes, model: ScoredModel, overlap: Overlaps, notes: Sequence[str] = ()
    ) -> ResultSummary:
        """Score the outcomes, and write the result, the predictions and the report beside them."""
        lines = (line for chunk in outcomes.chunks for line in outcomes.lines(chunk, CLEAN))
        result, table = compile_result(
            lines,
            model,
            self.split,
            self.protocol,
            robustness=score_conditions(outcomes),
            notes=notes,
            training_overlap=overlap.serious,
            warnings=[*few_training_rows_warning(overlap.negligible), *self.doubts],
        )
        predictions = (outcome.prediction.model_dump() for outcome in outcomes.read(CleanOutcome))
        write_lines(outcomes.folder / "predictions.jsonl", predictions)
        shown = section(result, table, outcomes)
        shown.write(outcomes.folder)
        write_file(outcomes.folder / "report.html", render_report([shown]))
        result.write(outcomes.folder)
        return shown.result.model_copy(update={"folder": str(outcomes.folder)})
