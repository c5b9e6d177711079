"""What happens to an image as it is shared. Masks and boxes follow the geometry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from sofake.core.hashing import seeded
from sofake.imaging.boxes import Box, Size, convert_box
from sofake.imaging.images import long_side_size, recompress, resize
from sofake.imaging.masks import Mask, mask_image, resize_mask


@dataclass(frozen=True)
class AnnotatedImage:
    """An image with the ground truth that must move with it."""

    image: Image.Image
    mask: Mask | None = None
    box: Box | None = None

    def resized(self, size: Size) -> "AnnotatedImage":
        return AnnotatedImage(
            resize(self.image, size),
            None if self.mask is None else resize_mask(self.mask, size),
            self.box and convert_box(self.box, self.image.size, size),
        )


Degradation = Callable[[AnnotatedImage], AnnotatedImage]


def _long_side(pixels: int) -> Degradation:
    return lambda picture: picture.resized(long_side_size(picture.image.size, pixels))


def _scale(factor: float) -> Degradation:
    return lambda picture: _long_side(max(round(max(picture.image.size) * factor), 1))(picture)


def _save(format: str, quality: int) -> Degradation:
    return lambda picture: replace(picture, image=recompress(picture.image, format, quality))


def _blur(radius: float) -> Degradation:
    return lambda picture: replace(picture, image=picture.image.filter(ImageFilter.GaussianBlur(radius)))


def _noise(sigma: float) -> Degradation:
    def step(picture: AnnotatedImage) -> AnnotatedImage:
        pixels = np.asarray(picture.image)
        noise = seeded(pixels[0].tobytes()).standard_normal(pixels.shape, dtype=np.float32) * sigma
        return replace(picture, image=Image.fromarray(np.clip(np.rint(pixels + noise), 0, 255).astype(np.uint8)))

    return step


def _pad_onto(width: int, height: int) -> Degradation:
    def step(picture: AnnotatedImage) -> AnnotatedImage:
        scale = min(width / picture.image.width, height / picture.image.height)
        inner = _scale(scale)(picture)
        x, y = max(width - inner.image.width, 0) // 2, max(height - inner.image.height, 0) // 2
        padded = (-x, -y, width - x, height - y)  # a crop that reaches outside an image is filled with black
        mask = None if inner.mask is None else np.asarray(mask_image(inner.mask).crop(padded)) > 0
        box = inner.box and (inner.box[0] + x, inner.box[1] + y, inner.box[2] + x, inner.box[3] + y)
        return AnnotatedImage(inner.image.crop(padded), mask, box)

    return step


CHAINS: dict[str, Sequence[Degradation]] = {
    "re-encode": (_long_side(1024), _save("JPEG", 75)),
    "web": (_long_side(1024), _save("WEBP", 80), _save("JPEG", 85)),
    "repost": (_pad_onto(1080, 1920), _save("JPEG", 80), _long_side(1024)),
    "cross-platform": (_long_side(1280), _save("JPEG", 85), _save("WEBP", 80), _long_side(1024), _save("JPEG", 75)),
}

CONDITIONS: dict[str, Sequence[Degradation]] = {
    "clean": (),
    **CHAINS,
    "format-control": (_long_side(1024), _save("JPEG", 85)),
    **{f"jpeg:{quality}": (_save("JPEG", quality),) for quality in (80, 60, 40)},
    **{f"resize:{factor}": (_scale(factor),) for factor in (0.75, 0.5, 0.25)},
    **{f"blur:{radius}": (_blur(radius),) for radius in (0.5, 1, 2)},
    **{f"noise:{sigma}": (_noise(sigma),) for sigma in (2, 5, 10)},
}


def propagate(picture: AnnotatedImage, condition: str) -> AnnotatedImage:
    for step in CONDITIONS[condition]:
        picture = step(picture)
    return picture


def random_chain(picture: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
    return propagate(picture, str(rng.choice(list(CHAINS))))
