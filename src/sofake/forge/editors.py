"""The earlier way to call the built-in editors, which training/head/pairs.py still uses."""

from PIL import Image

from sofake.core.masks import Mask, mask_image
from sofake.forge.backends import base
from sofake.forge.backends.built_in import edit as edit
from sofake.forge.blending import paste_back as paste_back


def Request(image: Image.Image, seed: int, mask: Mask | None = None, layer: Image.Image | None = None) -> base.Request:
    return base.Request(image, image.size, seed, mask=None if mask is None else mask_image(mask), layer=layer)
