"""Pictures over their rationales, for someone to read."""

import json
import textwrap

from PIL import Image, ImageDraw, ImageFont

from sofake.core.batching import batched
from sofake.imaging.boxes import convert_box
from sofake.imaging.images import resize
from sofake.training.corpus import picture_of

COLUMNS, ROWS, TILE, TEXT_HEIGHT = 5, 2, 320, 130


def write_sheets(stem, rows, answers, originals):
    """A red box surrounds the true edit. An edit with no known region is followed by its original."""
    tiles = []
    for number, (row, answer) in enumerate(zip(rows, answers, strict=True), 1):
        picture = picture_of(row)
        tiles.append(tile(picture.image, f"{number}. [{row.label}] {answer['text']}", picture.box))
        if picture.box is None and (original := originals.of(row)):
            tiles.append(tile(original, f"The original of {number}."))
    for page, some in enumerate(batched(tiles, COLUMNS * ROWS), 1):
        sheet = Image.new("RGB", (COLUMNS * TILE, ROWS * (TILE + TEXT_HEIGHT)), "white")
        for place, each in enumerate(some):
            sheet.paste(each, (place % COLUMNS * each.width, place // COLUMNS * each.height))
        sheet.save(f"{stem}-{page}.png")
    lines = [json.dumps({"id": row.id, **answer}) for row, answer in zip(rows, answers, strict=True)]
    stem.with_suffix(".jsonl").write_text("\n".join(lines))


def tile(image, text, box=None):
    canvas = Image.new("RGB", (TILE, TILE + TEXT_HEIGHT), "white")
    canvas.paste(resize(image, (TILE, TILE)))
    draw = ImageDraw.Draw(canvas)
    if box:
        draw.rectangle(convert_box(box, image.size, (TILE, TILE)), outline="red", width=2)
    draw.text((4, TILE + 4), textwrap.fill(text, 38), "black", ImageFont.load_default(16))
    return canvas
