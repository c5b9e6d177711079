"""Changes that say nothing of an image's class, and are therefore made to every class alike."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from sofake.imaging.boxes import Box
from sofake.imaging.degradations import AnnotatedImage
from sofake.imaging.images import recompress
from sofake.imaging.masks import mask_image

LEVELLED_SIDES = (288, 576)
_QUALITIES = (65, 95)
_SQUARE_SHARE = 0.4
_MOST_ELONGATED = 1.5


def level(picture: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
    """The picture at a shape, size and JPEG quality that are drawn without regard to its own."""
    stretch = _MOST_ELONGATED ** rng.uniform(-1, 1)
    aspect = 1 if rng.random() < _SQUARE_SHARE else stretch
    side = rng.uniform(*LEVELLED_SIDES)
    size = round(side * math.sqrt(aspect)), round(side / math.sqrt(aspect))
    frame = _frame(picture.image, aspect, rng.uniform(0.88, 1), rng.uniform(0.25, 0.75, 2))
    mask = None
    if picture.mask is not None:
        whole = mask_image(picture.mask)
        if np.count_nonzero(np.asarray(whole.crop(frame))) <= picture.mask.sum() / 2:
            frame = (0, 0, *picture.image.size)  # the crop would lose the edit
        mask = np.asarray(whole.resize(size, Image.Resampling.BILINEAR, frame)) > 127
    image = picture.image.resize(size, Image.Resampling.BICUBIC, frame)
    return AnnotatedImage(recompress(image, "JPEG", int(rng.integers(*_QUALITIES, endpoint=True))), mask)


def restyle(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The image as people post it: cropped, captioned, in panels or filtered.

    Galleries of AI images are full of such things and collections of photographs are not, so a head that never saw
    them on photographs would take them for signs of forgery.
    """
    styles = (_zoom, _zoom, _caption, _panels, _filter)
    return styles[rng.integers(len(styles))](image, rng)


def _frame(image: Image.Image, aspect: float, scale: float, place: np.ndarray) -> Box:
    """`scale` times the largest box of this aspect. `place` says, from 0 to 1, how far right and down it lies."""
    width = min(image.width, image.height * aspect) * scale
    height = width / aspect
    left, top = (image.width - width) * place[0], (image.height - height) * place[1]
    return left, top, left + width, top + height


def _zoom(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = _frame(image, image.width / image.height, rng.uniform(0.45, 0.7), rng.random(2))
    return image.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))


def _caption(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    captioned = image.copy()
    draw = ImageDraw.Draw(captioned)
    words = " ".join("".join(rng.choice(list("ETAOINSHRDLU"), rng.integers(2, 7))) for _ in range(3))
    place, font = (image.width / 2, image.height * 0.13), ImageFont.load_default(max(image.width / 12, 8))
    if rng.random() < 0.5:
        draw.rectangle((0, 0, image.width, image.height * 0.22), "white")
        draw.text(place, words, "black", font, "mm")
    else:
        draw.text(place, words, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return captioned


def _panels(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = LEVELLED_SIDES[1]
    columns, rows = ((1, 2), (2, 1), (2, 2))[rng.integers(3)]
    width, height, gap = side // columns, side // rows, int(rng.integers(8))
    canvas = Image.new("RGB", (side, side), "white")
    for row, column in np.ndindex(rows, columns):
        panel = _zoom(image, rng) if row or column else image
        canvas.paste(ImageOps.fit(panel, (width - gap, height - gap)), (column * width, row * height))
    return canvas


def _filter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    draw = rng.random()
    if draw < 0.25:
        return image.convert("L").convert("RGB")
    if draw < 0.55:
        return ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(1.6)).enhance(1.2)
    flat = image.filter(ImageFilter.MedianFilter(5))
    return flat.quantize(int(rng.integers(6, 16)), dither=Image.Dither.NONE).convert("RGB")
