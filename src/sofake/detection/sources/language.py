"""Vision-language models: So-Fake-R1, and any other asked zero-shot."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sofake.core.answers import question
from sofake.core.boxes import Size
from sofake.core.verdicts import Evidence, Verdict
from sofake.detection.inputs import Input
from sofake.detection.sources.base import Source
from sofake.models.chat import Chat, LocalChat
from sofake.models.downloads import model_folder
from sofake.models.stored import SEGMENTER_FOLDER
from sofake.storage.models import Policy

if TYPE_CHECKING:
    from sofake.models.segmentation import Segmenter


class ZeroShotSource(Source):
    """It gives boxes and no masks."""

    note = "A general vision-language model, asked without any training on forgeries."

    def __init__(self, name: str, revision: str | None, chat: Chat, frame: Size, max_tokens: int) -> None:
        self.name, self.revision = name, revision
        # An endpoint is asked image by image anyway, and a failed batch would be paid for twice.
        self.batch_size = 8 if isinstance(chat, LocalChat) else 1
        self._chat, self._frame, self._max_tokens = chat, frame, max_tokens

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        images = [entry.image for entry in inputs]
        replies = self._chat(images, [question(self._frame)] * len(images), self._max_tokens)
        return [_read_reply(reply, self._frame, image.size) for reply, image in zip(replies, images, strict=True)]


class PolicySource(Source):
    """So-Fake-R1's language model. It and SAM 2 are loaded when first needed, which may be never.

    Args:
        guide: for a guided policy, the name of the source whose finding it is told.
        model: the language model, where the caller has already loaded it.
    """

    batch_size = 16

    def __init__(
        self, name: str, folder: Path, policy: Policy, guide: str | None, device: str | None, model: Any = None
    ) -> None:
        self.name, self.explains = name, guide is not None
        self._folder, self._policy, self._guide = folder, policy, guide
        self._device, self._model = device, model

    @functools.cached_property
    def chat(self) -> Chat:
        return LocalChat(self._folder, self._device, self._policy.image_size, self._model)

    @functools.cached_property
    def _segment(self) -> "Segmenter":
        from sofake.models.segmentation import Segmenter

        carried = self._folder / SEGMENTER_FOLDER
        folder = carried if carried.is_dir() else model_folder(self._policy.segmenter)
        return Segmenter(str(folder), self._device)

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        prompts = [self._prompt(entry) for entry in inputs]
        replies = self.chat([entry.image for entry in inputs], prompts, self._policy.max_tokens)
        return [self._evidence(reply, entry) for reply, entry in zip(replies, inputs, strict=True)]

    def _prompt(self, entry: Input) -> str:
        if self._guide is None:
            return self._policy.prompt(None, entry.image.size)
        finding = entry.evidence[self._guide]
        return self._policy.prompt(Verdict(finding.label, finding.scores, finding.bbox), entry.image.size)

    def _evidence(self, reply: str, entry: Input) -> Evidence:
        evidence = _read_reply(reply, self._policy.box_frame, entry.image.size)
        if evidence.bbox is None or self._policy.mask_from != "sam2":
            return evidence
        mask = self._segment(entry.image, evidence.bbox)
        return replace(evidence, mask=mask) if mask.any() else evidence


def _read_reply(reply: str, frame: Size, size: Size) -> Evidence:
    said = Verdict.from_answer(reply, frame, size)
    return Evidence(label=said.label, bbox=said.bbox, explanation=said.explanation, answer=reply, error=said.error)
