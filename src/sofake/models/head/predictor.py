"""Running a trained evidence head on images. Detection and the training view both come in by this door."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from sofake.imaging.boxes import Box, Size, convert_box
from sofake.imaging.images import long_side_size
from sofake.imaging.masks import Mask, mask_box, mask_size
from sofake.models.head.modeling import EvidenceModel, Judgement
from sofake.models.head.thresholds import ThresholdedLabel, call_label, threshold_for
from sofake.models.loading import pick_device, weights
from sofake.schema.labels import REAL, TAMPERED
from sofake.schema.verdicts import Verdict

_LONGEST_MASK_SIDE = 1024


class HeadInput(NamedTuple):
    """All that the head needs of one image. It is small, however large the image."""

    size: Size
    tensors: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Finding:
    """What the head makes of one image."""

    label: str
    scores: dict[str, float]
    uncertain: bool
    mask: Mask
    """The most suspect region, whatever the label. It has the image's shape, and may be smaller."""
    box: Box | None
    """Around the largest piece of the mask, in the image's pixels. A guided policy's prompt names it."""
    heat: NDArray[np.float32]
    """On a square grid over the image, the chance that each cell was edited if the image was."""
    unfamiliar: bool = False
    """The image is unlike those that the head was trained on."""


class HeadPredictor:
    """A trained head, ready for inference.

    Args:
        folder: where it was saved.
        device: by default, the best there is.
        false_alarm_rate: flag about this share of real images, in place of the head's own rule.
        model: the network, where the caller has already loaded it.
    """

    def __init__(
        self, folder: Path, device: str | None = None, false_alarm_rate: float | None = None, model: Any = None
    ) -> None:
        self.model = model or weights(EvidenceModel, folder, pick_device(device))
        self._chosen_threshold = None
        if false_alarm_rate is not None:
            self._chosen_threshold = threshold_for(self.model.config.real_quantiles, false_alarm_rate)

    @property
    def threshold(self) -> float | None:
        """The chance of forgery above which an image is flagged; None where the likeliest class simply wins."""
        own: float | None = self.model.config.sure_threshold
        return own if self._chosen_threshold is None else self._chosen_threshold

    @property
    def batch_size(self) -> int:
        """On a CPU, larger batches only spill out of its cache."""
        return 4 if self.model.device.type == "cpu" else 32

    def prepare(self, image: Image.Image) -> HeadInput:
        """The work on one image that needs no network. It is safe in any thread."""
        return HeadInput(image.size, self.model.preprocess(image))

    def find(self, batch: Sequence[HeadInput], fold: int | None = None) -> list[Finding]:
        """A finding for each image; with `fold`, from the member that never saw that fold."""
        columns = zip(*(entry.tensors for entry in batch), strict=True)
        with torch.no_grad():
            judgement = self.model.judge(*map(torch.cat, columns), fold=fold)
        images = zip(*(values.cpu() for values in judgement), strict=True)
        return [self._finding(entry.size, Judgement(*values)) for entry, values in zip(batch, images, strict=True)]

    def out_of_fold(self, image: Image.Image, group: str, collection: str | None = None) -> Verdict:
        """What a guided policy is told of a training row: the finding of a member that never saw it."""
        [finding] = self.find([self.prepare(image)], self.model.fold_of(group, collection))
        return Verdict(finding.label, finding.scores, finding.box)

    def _finding(self, size: Size, judgement: Judgement) -> Finding:
        config = self.model.config
        scores = dict(zip(config.classes, judgement.probabilities.tolist(), strict=True))
        call = call_label(scores, self._chosen_threshold)
        if self._chosen_threshold is None and config.sure_threshold is not None:
            call = call_with_doubt(scores, config.sure_threshold)
        # An edit is mostly a photograph. Where training had only forgeries of this subject, the subject is the "edit".
        unproven = call.label == TAMPERED and not judgement.resembles_photographs
        small_size = long_side_size(size, min(max(size), _LONGEST_MASK_SIDE))
        mask = heat_mask(judgement.heat.numpy(), small_size, config.mask_threshold)
        box = mask_box(_largest_piece(mask))
        return Finding(
            label=call.label,
            scores=scores,
            uncertain=call.uncertain or unproven,
            mask=mask,
            box=box and convert_box(box, mask_size(mask), size),
            heat=judgement.heat.sigmoid().numpy(),
            unfamiliar=bool(judgement.unfamiliar),
        )


def call_with_doubt(scores: Mapping[str, float], sure_threshold: float) -> ThresholdedLabel:
    """The likeliest class. A forgery is in doubt unless its chance is above what held-out photographs reached."""
    likeliest = call_label(scores)
    if 1 - scores[REAL] > sure_threshold and likeliest.label != REAL:
        return ThresholdedLabel(likeliest.label, uncertain=False)
    return ThresholdedLabel(likeliest.label, uncertain=likeliest.uncertain or likeliest.label != REAL)


def heat_mask(logits: NDArray[Any], size: Size, threshold: float) -> Mask:
    """Never empty: where no cell reaches the threshold, it is the cells nearest to doing so."""
    heat = cv2.resize(logits, size, interpolation=cv2.INTER_LINEAR)
    cut = min(math.log(threshold / (1 - threshold)), heat.max() - 1)
    return np.asarray(heat >= cut)


def _largest_piece(mask: Mask) -> Mask:
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return np.asarray(pieces == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())
