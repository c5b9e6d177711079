"""Calibrating a panel on a user's labelled images."""

import collections
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from tqdm import tqdm

from sofake.core.files import PathLike, check_absent, write_file
from sofake.core.hashing import digest
from sofake.core.labels import REAL
from sofake.core.records import Drop, Sample
from sofake.core.version import FORMAT_VERSION
from sofake.data.layout import Mappings
from sofake.data.opening import open_dataset
from sofake.data.sampling import select_rows
from sofake.data.source import Selection, read_summaries, sample_name
from sofake.detection.calibration import Labelled, check_enough, fit, score_held_out
from sofake.detection.detector import PanelDetector
from sofake.detection.fusion import log_odds
from sofake.detection.panel_file import Calibration
from sofake.detection.spec import DetectorSpec
from sofake.jobs.workspace import locate, locate_model
from sofake.storage.memo import Memo, open_memo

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
        out: the workspace. The sources' answers are kept in its `runs/`, so a second call does not ask again.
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
    spec = DetectorSpec(locate_model(panel, out), device=device, scoring=True)
    name = re.sub(r"[^\w.-]+", "-", Path(spec.model).stem if spec.is_file else Path(spec.model).name)
    target = Path(to) if to else Path(out, f"{name}-calibrated.yaml")
    check_absent(target, replace)
    mappings = Mappings(columns or {}, label_map or {}, allow_fake=True)
    opened = open_dataset(
        locate(dataset, out),
        mappings,
        workspace=Path(out),
        config=config,
        split=split,
        default_splits=("validation", "train"),
        regions=False,
    )
    source, [split] = opened.source, opened.splits
    selections = list(select_rows(source, split, per_class))
    _check_labels(selections, false_alarm_rate)
    detector = spec.load()
    with open_memo(Path(out, "runs", "calibration.sqlite")) as journal:
        images = _ask_panel(detector, selections, journal)
    check_enough(images.forged, images.groups, false_alarm_rate)
    images = images.of_usual_voters()
    alone = {name: score_held_out(images.only(name), false_alarm_rate) for name in images.sources}
    for name, held_out in alone.items():
        if held_out.intervals["auroc"][1] < 0.5:
            logger.warning(
                "'%s' scores real images higher than forged ones. Check its label_map, and the labels.", name
            )
    fitted_on = {
        "revisions": {each.name: each.revision for each in detector.panel.sources},
        "images": len(images.forged),
        "dataset": f"{source.name}, {split}",
    }
    calibration = fit(images, false_alarm_rate).model_copy(update=fitted_on)
    report = {
        "output": str(target),
        "calibration": calibration.model_dump(),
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


def _ask_panel(detector: PanelDetector, selections: Sequence[Selection], journal: Memo) -> Labelled:
    """Each source's log-odds for each image. An image that cannot be read or judged is logged and left out."""
    seen: list[tuple[str, bool, str]] = []
    waiting: collections.deque[tuple[str, str]] = collections.deque()

    def unanswered() -> Iterator[bytes]:
        for sample in tqdm(_samples(selections), "Asking the panel", sum(map(len, selections)), unit="image"):
            content = digest(sample.image)
            key = detector.panel.fingerprint + content
            # Without a group of its own, a file still stays with its exact copies.
            seen.append((key, sample.label != REAL, content if sample.group == sample.id else sample.group))
            if journal.get(key) is None:
                waiting.append((key, sample_name(sample)))
                yield sample.image

    for verdict in detector.stream(unanswered()):
        key, name = waiting.popleft()
        failures = [evidence.error for evidence in verdict.evidence if evidence.failed]
        if verdict.status is None or failures:
            logger.warning("Skipped %s: %s", name, verdict.error or failures[0])
        else:
            journal.put(key, [log_odds(evidence) for evidence in verdict.evidence])
    answered = [(answers, forged, group) for key, forged, group in seen if (answers := journal.get(key))]
    return Labelled(
        sources=[source.name for source in detector.panel.sources],
        log_odds=np.array([answers for answers, _, _ in answered], dtype=float),
        forged=np.array([forged for _, forged, _ in answered], dtype=bool),
        groups=np.array([group for _, _, group in answered]),
    )


def _samples(selections: Sequence[Selection]) -> Iterator[Sample]:
    for selection in selections:
        for sample in selection.samples():
            if isinstance(sample, Drop):
                logger.warning("Skipped %s: %s", sample.name, sample.detail)
            else:
                yield sample


def _write_panel(spec: DetectorSpec, calibration: Calibration, target: Path) -> None:
    folder = os.path.relpath(spec.folder().resolve(), target.parent.resolve())
    panel = spec.panel_file().model_copy(update={"calibration": calibration, "folder": folder})
    values = {"format_version": FORMAT_VERSION} | panel.model_dump(mode="json", exclude_defaults=True)
    if not spec.is_file and Path(spec.model).is_absolute():  # so that the workspace can be moved
        values["sources"] = [os.path.relpath(spec.model)]
    write_file(target, yaml.safe_dump(values, sort_keys=False))
