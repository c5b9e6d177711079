"""Calibrating a panel on a user's labelled images."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sofake.benchmark.overlap import Overlaps, calibration_split_name, find_overlap, fitted_images_of
from sofake.benchmark.wording import few_training_rows_warning, overlap_in_words
from sofake.core.errors import SofakeError
from sofake.core.files import PathLike, check_absent, write_file
from sofake.core.version import FORMAT_VERSION
from sofake.data.columns import ReadOptions
from sofake.data.opening import open_dataset
from sofake.data.sampling import select_rows
from sofake.data.source import Selection, read_summaries
from sofake.detection.calibration import check_enough, fit, score_held_out
from sofake.detection.calibration_answers import gather_answers
from sofake.detection.detector import Detector
from sofake.detection.panel_file import Calibration
from sofake.detection.spec import DetectorSpec
from sofake.jobs.workspace import locate, locate_model
from sofake.models.image_hashes import hash_rows, hashes_to_text
from sofake.schema.labels import REAL

logger = logging.getLogger(__name__)


def calibrate(
    panel: PathLike,
    dataset: PathLike,
    *,
    out: PathLike = ".",
    to: PathLike | None = None,
    false_alarm_rate: float = 0.05,
    config: str | None = None,
    split: str | None = None,
    per_class: int | None = None,
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
    device: str | None = None,
    replace: bool = False,
) -> dict[str, Any]:
    """Fit a panel's fusion and its threshold to labelled images, and write the result as a new panel.

    Args:
        panel: a panel's YAML, or anything else that `load_detector` takes. It is left as it is.
        dataset: class folders, a manifest, a workspace's dataset or a Hub id. Its labels may be just real and fake.
        out: the workspace. The sources' answers are kept in its `runs/`, so a second call does not ask again. A
            function's or an endpoint's are kept only until a run has all of them.
        to: the YAML to write. By default, `<name>-calibrated.yaml` in the workspace.
        false_alarm_rate: the share of real images that may be flagged.
        config: the dataset's config.
        split: by default `validation`, or else `train`, or else the only one.
        per_class: use a seeded sample of this many images of each class.
        columns: from our fields to the dataset's columns.
        label_map: from the dataset's labels to ours.
        device: by default, the best there is.
        replace: allow writing over `to`.

    Returns:
        The file written (`output`), the `calibration`, and scores on groups that it was not fitted on: `held_out`
        for the panel, and `sources` for each source alone.
    """
    spec = DetectorSpec.resolve(locate_model(panel, out), device=device, scoring=True)
    spec = dataclasses.replace(spec, panel=spec.panel.model_copy(update={"calibration": None}))
    name = re.sub(r"[^\w.-]+", "-", Path(spec.model).stem if spec.is_file else Path(spec.model).name)
    target = Path(to) if to else Path(out, f"{name}-calibrated.yaml")
    check_absent(target, replace)
    read_options = ReadOptions(columns or {}, label_map or {}, allow_fake=True)
    opened = open_dataset(
        locate(dataset, out),
        read_options,
        workspace=Path(out),
        config=config,
        split=split,
        default_splits=("validation", "train"),
        regions=False,
    )
    source, [split] = opened.source, opened.splits
    selections = list(select_rows(source, split, per_class))
    _check_labels(selections, false_alarm_rate)
    _check_held_out(find_overlap(fitted_images_of(spec), source, split, selections))
    detector = Detector.load(spec)
    images = gather_answers(detector, selections, calibration_split_name(source, split), Path(out, "runs"))
    check_enough(images.forged, images.groups, false_alarm_rate)
    images = images.of_usual_voters()
    alone = {name: score_held_out(images.only(name), false_alarm_rate) for name in images.sources}
    for name, held_out in alone.items():
        if held_out.intervals["auroc"][1] < 0.5:
            logger.warning(
                "'%s' scores real images higher than forged ones. Check its label_map, and the labels.", name
            )
    fitted_on = {
        "revisions": {each.name: each.revision for each in detector.sources},
        "images": len(images.forged),
        "dataset": calibration_split_name(source, split),
        "source_settings": spec.source_settings(),
        "image_hashes": hashes_to_text(hash_rows(row for selection in selections for row in selection.samples())),
    }
    calibration = fit(images, false_alarm_rate).model_copy(update=fitted_on)
    if not any(calibration.weights.values()):
        raise SofakeError(
            "No source scores the forged images above the real ones, so the calibrated panel would flag nothing. "
            "Check the labels, each source's label_map, and that a function returns the chance of forgery."
        )
    report = {
        "output": str(target),
        "calibration": calibration.model_dump(exclude={"image_hashes"}),
        "real": int(np.count_nonzero(~images.forged)),
        "forged": int(np.count_nonzero(images.forged)),
        "groups": len(np.unique(images.groups)),
        "held_out": score_held_out(images, false_alarm_rate).to_dict(),
        "sources": {name: held_out.to_dict() for name, held_out in alone.items()},
        "failed": sum(map(len, selections)) - len(images.forged),
    }
    _write_panel(spec, calibration, target)
    return report


def _check_labels(selections: Sequence[Selection], false_alarm_rate: float) -> None:
    """From the labels alone, before any model is loaded."""
    rows = [
        summary
        for selection in selections
        for number, summary in enumerate(read_summaries(selection.part))
        if summary and number in selection
    ]
    groups = [row.group or f"row {number}" for number, row in enumerate(rows)]
    check_enough(np.array([row.label != REAL for row in rows], dtype=bool), np.array(groups), false_alarm_rate)
    if not any(row.group for row in rows):
        logger.warning(
            "The images have no groups. If some are edits or copies of others, list them in a manifest with a "
            "`group` column, or the held-out scores will be too good."
        )


def _check_held_out(overlap: Overlaps) -> None:
    if overlap.serious:
        raise SofakeError(
            f"These are training rows: {overlap_in_words(overlap.serious)}. A threshold set on them would raise more "
            "false alarms than it promises. Calibrate on a held-out split, with --split, or on other images."
        )
    for warning in few_training_rows_warning(overlap.negligible):
        logger.warning("%s", warning)


def _write_panel(spec: DetectorSpec, calibration: Calibration, target: Path) -> None:
    folder = os.path.relpath(spec.folder.resolve(), target.parent.resolve())
    panel = spec.panel.model_copy(update={"calibration": calibration, "folder": folder})
    values = {"format_version": FORMAT_VERSION} | panel.model_dump(mode="json", exclude_defaults=True)
    if not spec.is_file and Path(spec.model).is_absolute():  # so that the workspace can be moved
        values["sources"] = [os.path.relpath(spec.model)]
    write_file(target, yaml.safe_dump(values, sort_keys=False))
