"""Inputs with the made-up secrets wherever they take one, and the user's own code that they name."""

import csv
import json

from PIL import Image

import sofake
from support.pictures import block, photo
from support.planted import HOME, KEY, LINK, OWNER, PLACE, TOKEN, tagged

SIZE = (64, 48)
OPTIONS = {"api_key": KEY, "headers": {"X-Custom": KEY}, "note": TOKEN, "style": LINK, "cache": f"{HOME}/cache"}
PROSE = f"A dog, from {LINK} and {HOME}/dog.jpg, by {TOKEN}"


def paint(request):
    return photo(request.seed % 1000 + 1000, request.size)


def judge(image, **options):
    return {"label": "real", "explanation": PROSE}


def signed(url):
    """An endpoint's address with a user and a password in it."""
    return url.replace("://", "://ann:plantedpassword@")


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def columns(number):
    return {
        "id": f"{HOME}/{number}",
        "group": f"{HOME}/{PLACE}/{number}",
        "url": LINK,
        "caption": PROSE,
        "license": f"CC0 1.0 {LINK}",
        **dict.fromkeys(("source", "platform", "community"), LINK),
        "category": f"{HOME}/dogs",
        "owner": OWNER,
        "address": PLACE,
        "api_key": KEY,
    }


def build_recipe(home, count):
    """`home` is a folder whose path holds the owner's name."""
    rows = []
    for number in range(count):
        file = home / f"{number} {TOKEN}.jpg"
        file.write_bytes(tagged(photo(number), "JPEG"))
        rows.append({"path": file} | columns(number))
    painter = {"backend": "support.planted_inputs:paint", "model": f"{HOME}/painter", "options": OPTIONS}
    return {
        "sources": [{"kind": "manifest", "path": str(write_table(home / "photos.csv", rows)), "name": LINK}],
        "splits": {"train": 0.75, "validation": 0.25},
        "encoding": {"sizes": [[64, 64]]},
        "generators": [painter | {"name": "painter", "revision": LINK}],
        "editors": [painter | {"name": "retoucher"}, "splice"],
        "webdataset": True,
    }


def labelled_manifest(home):
    """It has our own columns, so that its ids and its provenance are taken as they are."""
    rows = []
    (home / "mask.png").write_bytes(tagged(Image.fromarray(block(SIZE)), "PNG"))
    formats = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "TIFF")
    for number, format in enumerate(formats):
        file = home / f"{number} {TOKEN}.{format.lower()}"
        file.write_bytes(tagged(photo(50 + number, SIZE), format))
        label = ("real", "full_synthetic", "tampered")[number % 3]
        provenance = {"file": str(file), "url": LINK, "options": OPTIONS, "owner": OWNER, "address": PLACE}
        rows.append(
            columns(50 + number)
            | {"image": file, "label": label, "mask": home / "mask.png" if label == "tampered" else "", "bbox": ""}
            | {"generator": f"{HOME}/painter", "explanation": PROSE, "provenance": json.dumps(provenance)}
        )
    return write_table(home / "labelled.csv", rows)


def make_dataset(home, workspace, photographs=4, **recipe_changes):
    home.mkdir(parents=True, exist_ok=True)
    sofake.build(build_recipe(home, photographs) | recipe_changes, out=workspace)
    sofake.pull(labelled_manifest(home), out=workspace, config="ood", license=f"MIT {LINK}")
