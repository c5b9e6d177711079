"""Made-up photographs, and small datasets of them."""

import cv2
import numpy as np
from PIL import Image

from sofake.schema.labels import LABELS


def photo(seed, size=(160, 128)):
    """Smooth colour with some grain, different for every seed."""
    rng = np.random.default_rng(seed)
    smooth = cv2.resize(rng.uniform(20, 235, (7, 7, 3)), size, interpolation=cv2.INTER_CUBIC)
    return Image.fromarray(np.clip(smooth + rng.normal(0, 6, smooth.shape), 0, 255).astype(np.uint8))


def block(size=(160, 128), box=(16, 8, 64, 48)):
    mask = np.zeros(size[::-1], dtype=bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def photo_folder(folder, count, first=0, size=(160, 128)):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        photo(seed, size).save(folder / f"{seed}.jpg", quality=95)
    return folder


def class_folders(root, count=4, first=0):
    """Each class carries a mark that `support.detectors.by_marks` reads."""
    (root / "masks").mkdir(parents=True)
    for number, label in enumerate(LABELS):
        (root / label).mkdir()
        for index in range(count):
            seed = first + 100 * number + index
            pixels = np.array(photo(seed))
            if label != "real":
                pixels[block()] = (255, 0, 0) if label == "tampered" else (0, 0, 255)
            Image.fromarray(pixels).save(root / label / f"{seed}.png")
            if label == "tampered":
                Image.fromarray(block()).save(root / "masks" / f"{seed}_mask.png")
    return root


def cheap_recipe(photos, **changes):
    """A recipe that needs no model."""
    return {
        "sources": [{"kind": "folder", "path": str(photos), "license": "CC0 1.0"}],
        "splits": {"train": 0.75, "validation": 0.25},
        "encoding": {"sizes": [[96, 96]]},
        "editors": ["splice", "removal", "patch-fill"],
        "shard_size": 4,
    } | changes
