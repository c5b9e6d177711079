"""A grid of example rows for the dataset's card."""

import contextlib
import itertools

from PIL import Image, ImageDraw, ImageOps

from sofake.core.errors import BadInput
from sofake.data.source import DatasetSource, read_samples
from sofake.imaging.images import encode, open_image, shrink
from sofake.imaging.masks import overlay, read_mask
from sofake.schema.labels import FULL_SYNTHETIC, REAL, TAMPERED
from sofake.schema.sample import Sample

_TILE, _COLUMNS = 192, 6
_ROWS_SEEN = 256


def preview_grid(source: DatasetSource) -> bytes:
    """Real and synthetic images in the first row, then tampered ones, each beside its mask."""
    free_cells = {REAL: [0, 1, 2], FULL_SYNTHETIC: [3, 4, 5], TAMPERED: list(range(_COLUMNS, 4 * _COLUMNS))}
    grid = Image.new("RGB", (_COLUMNS * _TILE, 4 * _TILE), "white")
    samples = (row for part in source.parts() for row in read_samples(part) if isinstance(row, Sample))
    for sample in itertools.islice(samples, _ROWS_SEEN):
        with contextlib.suppress(BadInput):  # the audit reports those
            tiles = _tiles(sample) if free_cells[sample.label] else []
            for tile in tiles:
                row, column = divmod(free_cells[sample.label].pop(0), _COLUMNS)
                grid.paste(tile, (column * _TILE, row * _TILE))
    return encode(grid, "JPEG", quality=85)


def _tiles(sample: Sample) -> list[Image.Image]:
    image = shrink(open_image(sample.image), _TILE)
    pictures = [(image, sample.label)]
    if sample.label == TAMPERED:
        pictures.append((overlay(image, read_mask(sample.mask) if sample.mask else None), sample.generator or "mask"))
    tiles = [ImageOps.pad(picture, (_TILE - 2, _TILE - 2), color="white") for picture, _ in pictures]
    for tile, (_, caption) in zip(tiles, pictures, strict=True):
        ImageDraw.Draw(tile).text((4, 2), caption[:28], "white", font_size=13, stroke_width=2, stroke_fill="black")
    return tiles
