"""`backend: autoencoder`: redrawing through a `diffusers` autoencoder, pretrained or a toy fitted on the spot."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import cv2
from PIL import Image
from pydantic import PositiveInt, model_validator

from sofake.forge.backends.base import Backend, BuildContext, GeneratedImage, GeneratorConfig, Request, one_by_one
from sofake.forge.backends.built_in import as_floats, as_image
from sofake.imaging.images import shrink
from sofake.models.checkpoints import portable_model
from sofake.models.downloads import revision_of
from sofake.schema.sample import Provenance
from sofake.storage.steps import is_intact

_FITTED_FILES = ("config.json", "diffusion_pytorch_model.safetensors")
_MOST_PHOTOGRAPHS = 96


class Autoencoder(GeneratorConfig):
    model: str | None = None
    subfolder: str | None = None
    revision: str | None = None
    fit: Literal["tiny", "kl"] | None = None
    fit_steps: PositiveInt = 1200
    device: str | None = None

    cheap = True

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.model or self.fit):
            raise ValueError(f"'{self.name}' needs a `model`, or `fit`")
        return self

    def weights(self, editing: bool) -> str | None:
        return self.model

    def prepare(self, context: BuildContext, photographs: Iterator[Image.Image], seed: int) -> None:
        folder = self._fitted(context)
        if self.fit and not self.model and not all(is_intact(folder / name) for name in _FITTED_FILES):
            from sofake.models.autoencoders import fit_autoencoder

            fit_autoencoder(self.fit, self.fit_steps, itertools.islice(photographs, _MOST_PHOTOGRAPHS), seed, folder)

    def request(self, request: Request) -> Request:
        """Levelling would shrink a larger image anyway, so redrawing it whole would only cost time."""
        return replace(request, image=shrink(request.image, round(1.4 * max(request.size))))

    def open(self, context: BuildContext, editing: bool) -> Backend:
        from sofake.models.autoencoders import Redrawer

        redraw = Redrawer(self.model or self._fitted(context), self.device, self.subfolder, self.revision)
        provenance = Provenance(model=f"a toy '{self.fit}' autoencoder, fitted for {self.fit_steps} steps")
        if self.model:
            provenance = Provenance(model=portable_model(self.model), revision=self.revision or revision_of(self.model))

        def make(request: Request) -> GeneratedImage:
            image = redraw(request.image)
            # A toy fitted on few photographs learns no colour, and grey images would give their class away.
            if editing or not self.model:
                image = _match_colours(request.image, image)
            return GeneratedImage(image, provenance)

        return one_by_one(make)

    def _fitted(self, context: BuildContext) -> Path:
        return context.scratch / f"autoencoder-{self.fit}-{self.fit_steps}"


def _match_colours(original: Image.Image, redrawn: Image.Image) -> Image.Image:
    """The redrawn detail on the original's broad colours, which hides the seam."""
    pixels = as_floats(redrawn)
    return as_image(pixels + cv2.GaussianBlur(as_floats(original) - pixels, (0, 0), 6))
