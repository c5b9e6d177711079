"""So-Fake-R1 as a detector: a language model's answer, a mask for its box, and its head if it is guided."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from sofake.core.boxes import Box
from sofake.core.claims import contradicts, place_name
from sofake.core.labels import FULL_SYNTHETIC, REAL, TAMPERED
from sofake.core.masks import Mask
from sofake.core.verdicts import Verdict
from sofake.models.chat import Chat, LocalChat
from sofake.models.detectors.base import Detector
from sofake.models.detectors.head import HeadDetector
from sofake.models.segmentation import Segmenter
from sofake.models.stored import SEGMENTER_FOLDER, Policy

_PLAIN = {
    REAL: "No sign of editing or generation was found: the image looks real.",
    FULL_SYNTHETIC: "The whole image looks generated.",
    TAMPERED: "Part of the image looks edited.",
}


class R1Detector(Detector):
    """The language model and SAM 2 are loaded when first needed, which `explain` may make never."""

    batch_size = 16

    def __init__(
        self,
        folder: Path,
        policy: Policy,
        head: HeadDetector | None,
        explain: str,
        device: str | None,
        model: Any = None,
    ) -> None:
        self._folder, self._policy, self._head = folder, policy, head
        self._explain, self._device, self._model = explain, device, model

    @functools.cached_property
    def _chat(self) -> Chat:
        return LocalChat(self._folder, self._device, self._policy.image_size, self._model)

    @functools.cached_property
    def _segment(self) -> Segmenter:
        carried = self._folder / SEGMENTER_FOLDER
        return Segmenter(str(carried) if carried.is_dir() else self._policy.segmenter, self._device)

    def _prepare(self, image: Image.Image) -> Any:
        return image, self._head and self._head._prepare(image)

    def _judge(self, batch: Sequence[Any]) -> list[Verdict]:
        images = [image for image, _ in batch]
        findings = [self._head.finding(prepared) if self._head else None for _, prepared in batch]
        asked = [index for index, finding in enumerate(findings) if self._wants_words(finding)]
        prompts = [self._policy.prompt(findings[index], images[index].size) for index in asked]
        said = self._chat([images[index] for index in asked], prompts, self._policy.max_tokens) if asked else []
        replies = dict(zip(asked, said, strict=True))
        return [
            self._head.gate(finding)
            if self._head and finding and index not in replies
            else self._verdict(replies[index], images[index], finding)
            for index, finding in enumerate(findings)
        ]

    def _wants_words(self, finding: Verdict | None) -> bool:
        if finding is None or self._explain == "always":
            return True
        return self._explain == "flagged" and (finding.label != REAL or finding.uncertain)

    def _verdict(self, reply: str, image: Image.Image, finding: Verdict | None) -> Verdict:
        verdict = Verdict.from_answer(reply, self._policy.box_frame, image.size)
        if verdict.label is None:
            return verdict
        label, overruled = verdict.label, finding is not None and finding.label != verdict.label
        if overruled and self._head and self._head.has_threshold and finding and finding.label:
            # A false-alarm rate is a promise about the head's decisions, so with one the head has the last word.
            label = finding.label
            verdict = replace(verdict, label=label, bbox=self._head.gate(finding).bbox)
        if verdict.explanation and contradicts(verdict.explanation, label, verdict.bbox, image.size):
            # The model's own words stay in `answer`; what is shown must agree with the verdict.
            where = f" Look at the {place_name(verdict.bbox, image.size)}." if verdict.bbox else ""
            verdict = replace(verdict, explanation=_PLAIN[label] + where)
        if verdict.label == TAMPERED:
            verdict = replace(verdict, mask=self._mask(image, verdict.bbox, finding))
        if finding is None:
            return verdict
        return replace(verdict, scores=finding.scores, uncertain=finding.uncertain or overruled)

    def _mask(self, image: Image.Image, box: Box | None, finding: Verdict | None) -> Mask | None:
        if finding and self._policy.mask_from == "heat_map":
            return finding.mask
        return self._segment(image, box) if box else None
