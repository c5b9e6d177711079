"""Looking for things with SigLIP 2, in the whole image and in parts of it.

The image is encoded once. A part is then embedded by pooling only its own patches, which costs next to nothing.
The thresholds are cosines, chosen for the base model on benchmarks/quality/explanations.jsonl.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from sofake.imaging.boxes import Box
from sofake.metrics.explanation.encoders import ImageTextModel, Vectors
from sofake.metrics.explanation.quality import Sighting, ramp

_SEEN = (0.07, 0.15)
_NOT_ABSENT = (0.03, 0.10)
_SEEN_IN_REGION = (0.03, 0.11)
_MORE_IN_REGION = (0.0, 0.05)
_NOT_ELSEWHERE = (-0.02, 0.015)
_OUTSIDE_WEIGHT = 0.5
"""Patches outside the region know of what is in it too, so their likeness to a phrase counts only in part."""
_ANYTHING = ("person", "horse", "tree", "table", "book", "shoe", "clock", "grass")
"""One part of an image may be nearer than another to every phrase. The mean of these takes that out."""
_ABSTRACT = ("rather", "unless", "whereas", "somehow", "reason", "tends", "further", "instance", "becomes", "whether")
_MORE_CONCRETE = (-0.04, 0.0)
"""How much nearer a phrase is to `_ANYTHING` than to `_ABSTRACT`. The rules let some verbs and adjectives through."""
_WINDOWS_A_SIDE = 4
_PATCH_SLIVER = 0.3
"""A patch of which the region covers less than this is outside it."""


class SiglipFinder(ImageTextModel):
    model_class = "SiglipModel"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._anything, abstract = (self.embedded(words).mean(0) for words in (_ANYTHING, _ABSTRACT))
        self._concreteness = self._anything / np.linalg.norm(self._anything) - abstract / np.linalg.norm(abstract)

    def find(self, phrases: Sequence[str], image: Image.Image, region: Box | None) -> list[Sighting]:
        """A phrase that names no thing is in no picture, so it is not called absent."""
        texts = self.embedded(phrases)
        leanings = texts @ self._concreteness
        return [
            sighting._replace(absent=sighting.absent * ramp(leaning, *_MORE_CONCRETE))
            for sighting, leaning in zip(self._look_for(texts, image, region), leanings, strict=True)
        ]

    def _look_for(self, texts: Vectors, image: Image.Image, region: Box | None) -> list[Sighting]:
        patches, views = self.encoded(image)
        best = (texts @ views.T).max(1)
        is_inside = _patches_in(region, len(patches)) if region else None
        if is_inside is None or is_inside.all():
            return [_sighting(cosine, cosine, _MORE_IN_REGION[1]) for cosine in best]
        inside, outside = (self._pooled(patches[chosen][None])[0] for chosen in (is_inside, ~is_inside))
        contrasts = (texts - self._anything) @ (inside - _OUTSIDE_WEIGHT * outside)
        return list(map(_sighting, np.maximum(best, texts @ inside), texts @ inside, contrasts))

    def _encode_image(self, pixels: Any) -> tuple[Vectors, Vectors]:
        """The grid of patches, and the embeddings of the whole and of each window."""
        states = self.model.vision_model(pixel_values=pixels).last_hidden_state[0].cpu().numpy()
        side = math.isqrt(len(states))
        patches = states.reshape(side, side, -1)
        width = math.ceil(side / _WINDOWS_A_SIDE)
        starts = np.linspace(0, side - width, _WINDOWS_A_SIDE).round().astype(int)
        windows = [patches[y : y + width, x : x + width].reshape(width**2, -1) for y in starts for x in starts]
        return patches, np.concatenate([self._pooled(states[None]), self._pooled(np.stack(windows))])

    def _embed_texts(self, phrases: list[str]) -> Any:
        length = self.model.config.text_config.max_position_embeddings  # it was trained on texts padded to this
        tokens = self.tokenizer(phrases, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return self.model.text_model(input_ids=tokens["input_ids"].to(self.model.device)).pooler_output

    def _pooled(self, parts: Vectors) -> Vectors:
        """One embedding for each set of patches."""
        return self.unit_vectors(self.model.vision_model.head(self.tensor(parts)))


def _sighting(anywhere: float, inside: float, contrast: float) -> Sighting:
    """From a phrase's best cosine, its cosine with the region, and how much nearer it is to that than to the rest."""
    return Sighting(
        seen=ramp(anywhere, *_SEEN),
        absent=1 - ramp(anywhere, *_NOT_ABSENT),
        in_region=ramp(inside, *_SEEN_IN_REGION) * ramp(contrast, *_MORE_IN_REGION),
        elsewhere=1 - ramp(contrast, *_NOT_ELSEWHERE),
    )


def _patches_in(region: Box, side: int) -> Vectors:
    """At least one, however small the region is."""
    x1, y1, x2, y2 = (corner * side for corner in region)
    left, top = (min(int(start + _PATCH_SLIVER), side - 1) for start in (x1, y1))
    right, bottom = max(math.ceil(x2 - _PATCH_SLIVER), left + 1), max(math.ceil(y2 - _PATCH_SLIVER), top + 1)
    chosen = np.zeros((side, side), bool)
    chosen[top:bottom, left:right] = True
    return chosen
