"""The earlier way to call an autoencoder, which training/head/pairs.py still uses."""

from typing import Any

from PIL import Image

from sofake.forge.backends.base import Request
from sofake.forge.blending import match_colours
from sofake.models import autoencoders


class Redrawer:
    def __init__(self, maker: Any, name: str) -> None:
        self._redraw = autoencoders.Redrawer(name, maker.device, maker.subfolder, None)

    def __call__(self, request: Request) -> Image.Image:
        image = self._redraw(request.image)
        return match_colours(request.image, image) if request.mask else image
