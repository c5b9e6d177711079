"""Asking a panel about labelled images, through a journal that lets a stopped run go on."""

import collections
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sofake.core.hashing import digest
from sofake.data.source import Selection, sample_name
from sofake.detection.calibration import LabelledScores
from sofake.detection.detector import Detector
from sofake.detection.fusion import log_odds
from sofake.detection.spot_check import answers_have_changed, spread_over
from sofake.schema.labels import REAL
from sofake.schema.sample import Drop, Sample
from sofake.schema.verdicts import Verdict
from sofake.storage.disk_dict import DiskDict, open_disk_dict

logger = logging.getLogger(__name__)


def gather_answers(detector: Detector, selections: Sequence[Selection], dataset: str, runs: Path) -> LabelledScores:
    """The panel's answers, through a journal. Of a panel that can change unseen, that only serves to resume."""
    if not detector.spec.may_change_unseen:
        return _ask_panel(detector, selections, runs / "calibration.sqlite")[0]
    file = runs / f"calibration-unfinished-{digest(detector.fingerprint, dataset)[:8]}.sqlite"
    resumes = file.exists()
    if resumes:
        logger.warning("Going on with the answers in %s. If a source has changed since, delete it.", file)
    images, some_failed = _ask_panel(detector, selections, file)
    if resumes and some_failed and _panel_has_changed(detector, selections, file):
        logger.warning("The panel no longer gives the answers that were stored, so every image is asked again.")
        file.unlink()
        images, some_failed = _ask_panel(detector, selections, file)
    if not some_failed:
        file.unlink()
    return images


def _panel_has_changed(detector: Detector, selections: Sequence[Selection], file: Path) -> bool:
    rows = [
        Selection(selection.part, {row})
        for selection in spread_over(selections)
        for row in range(selection.part.rows)
        if row in selection
    ]
    images = [sample.image for row in spread_over(rows) for sample in row.samples() if isinstance(sample, Sample)]
    unanswered = [math.nan] * len(detector.sources)
    with open_disk_dict(file) as journal:
        stored = [odds for image in images for odds in journal.get(_journal_key(detector, image)) or unanswered]

    def ask_again() -> list[float]:
        return [odds for verdict in detector.stream(images) for odds in _log_odds_of(verdict) or unanswered]

    return answers_have_changed(stored, ask_again)


def _journal_key(detector: Detector, image: bytes) -> str:
    return detector.fingerprint + digest(image)


def _log_odds_of(verdict: Verdict) -> list[float] | None:
    """None where the image could not be read, or a source failed."""
    if verdict.status is None or any(evidence.failed for evidence in verdict.evidence):
        return None
    return [log_odds(evidence) for evidence in verdict.evidence]


def _ask_panel(detector: Detector, selections: Sequence[Selection], file: Path) -> tuple[LabelledScores, bool]:
    """The answers, and whether a source failed on some image. One without an answer is logged and left out."""
    some_failed = False
    seen: list[tuple[str, bool, str]] = []
    waiting: collections.deque[tuple[str, str]] = collections.deque()

    def unanswered(journal: DiskDict) -> Iterator[bytes]:
        samples = (sample for selection in selections for sample in selection.samples())
        for sample in tqdm(samples, "Asking the panel", sum(map(len, selections)), unit="image"):
            if isinstance(sample, Drop):
                logger.warning("Skipped %s: %s", sample.name, sample.detail)
                continue
            key = _journal_key(detector, sample.image)
            # Without a group of its own, a file still stays with its exact copies.
            group = digest(sample.image) if sample.group == sample.id else sample.group
            seen.append((key, sample.label != REAL, group))
            if journal.get(key) is None:
                waiting.append((key, sample_name(sample)))
                yield sample.image

    with open_disk_dict(file) as journal:
        for verdict in detector.stream(unanswered(journal)):
            key, name = waiting.popleft()
            if answers := _log_odds_of(verdict):
                journal.put(key, answers)
                continue
            causes = [evidence.error for evidence in verdict.evidence if evidence.failed]
            logger.warning("Skipped %s: %s", name, verdict.error or causes[0])
            some_failed |= bool(causes)
        answered = [(answers, forged, group) for key, forged, group in seen if (answers := journal.get(key))]
    images = LabelledScores(
        sources=[source.name for source in detector.sources],
        log_odds=np.array([answers for answers, _, _ in answered], dtype=float),
        forged=np.array([forged for _, forged, _ in answered], dtype=bool),
        groups=np.array([group for _, _, group in answered]),
    )
    return images, some_failed
