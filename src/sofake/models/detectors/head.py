"""The evidence head as a detector."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from sofake.core.boxes import Size, convert_box
from sofake.core.errors import SofakeError
from sofake.core.images import long_side_size
from sofake.core.labels import FULL_SYNTHETIC, LABELS, REAL, TAMPERED
from sofake.core.masks import Mask, mask_box, mask_size, resize_mask
from sofake.core.verdicts import Verdict
from sofake.models.detectors.base import Detector
from sofake.models.evidence import EvidenceModel
from sofake.models.loading import pick_device, weights
from sofake.models.stored import read_description, training_note

_CLOSE = 0.2


class HeadDetector(Detector):
    """With `ungated`, a verdict keeps its mask whatever its label, as `iou_ungated` needs."""

    def __init__(
        self,
        folder: Path,
        device: str | None = None,
        false_alarm_rate: float | None = None,
        ungated: bool = False,
        model: Any = None,
    ) -> None:
        self.note = training_note(read_description(folder))
        self.model = model or weights(EvidenceModel, folder, pick_device(device))
        self._threshold = None if false_alarm_rate is None else threshold_for(self.model.config, false_alarm_rate)
        self._ungated = ungated

    @property
    def has_threshold(self) -> bool:
        return self._threshold is not None

    def finding(self, prepared: Any, fold: int | None = None) -> Verdict:
        """The verdict, with the most suspect region whatever the label."""
        size, inputs = prepared
        with torch.no_grad():
            probabilities, heat = self.model(*inputs, fold=fold)
        scores = dict(zip(LABELS, probabilities[0].tolist(), strict=True))
        label, uncertain = self._decide(scores)
        small = heat_mask(
            heat[0].cpu().numpy(), long_side_size(size, min(max(size), 1024)), self.model.config.mask_threshold
        )
        box = mask_box(_largest_piece(small))
        return Verdict(
            label,
            scores,
            box and convert_box(box, mask_size(small), size),
            resize_mask(small, size),
            uncertain=uncertain,
        )

    def out_of_fold(self, image: Image.Image, group: str) -> Verdict:
        return self.finding(self._prepare(image), self.model.fold_of(group))

    def gate(self, verdict: Verdict) -> Verdict:
        if verdict.label == TAMPERED:
            return verdict
        return replace(verdict, bbox=None, mask=verdict.mask if self._ungated else None)

    def _prepare(self, image: Image.Image) -> Any:
        return image.size, self.model.preprocess(image)

    def _judge(self, batch: Sequence[Any]) -> list[Verdict]:
        return [self.gate(self.finding(prepared)) for prepared in batch]

    def _decide(self, scores: dict[str, float]) -> tuple[str, bool]:
        if self._threshold is None:
            first, second, _ = sorted(scores, key=scores.__getitem__, reverse=True)
            return first, scores[first] - scores[second] < _CLOSE
        forged = 1 - scores[REAL]
        near = abs(forged - self._threshold) < _CLOSE * min(self._threshold, 1 - self._threshold)
        if forged <= self._threshold:
            return REAL, near
        label = max(FULL_SYNTHETIC, TAMPERED, key=scores.__getitem__)
        return label, near or abs(scores[FULL_SYNTHETIC] - scores[TAMPERED]) < _CLOSE


def threshold_for(config: Any, false_alarm_rate: float) -> float:
    """The chance of forgery that at most this share of the held-out real images exceeded."""
    count = len(config.real_quantiles)
    if not 1 / (count + 1) <= false_alarm_rate < 1:
        raise SofakeError(
            f"This head was calibrated on {count} real images, so it can offer false-alarm rates from "
            f"{1 / (count + 1):.4f} to below 1. Choose one of those, or train on more images."
        )
    return float(config.real_quantiles[min(math.ceil((count + 1) * (1 - false_alarm_rate)), count) - 1])


def heat_mask(logits: NDArray[Any], size: Size, threshold: float) -> Mask:
    """Never empty: where no cell reaches the threshold, it is the cells nearest to doing so."""
    heat = cv2.resize(logits, size, interpolation=cv2.INTER_LINEAR)
    return np.asarray(heat >= min(math.log(threshold / (1 - threshold)), heat.max() - 1))


def _largest_piece(mask: Mask) -> Mask:
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return np.asarray(pieces == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())
