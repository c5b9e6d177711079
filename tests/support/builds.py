"""Building without the audit, and generators such as users write."""

import os
import signal
from pathlib import Path

from PIL import ImageOps

import sofake
from support.pictures import photo
from support.workspaces import rows_of


def build(recipe, out, *, add=False, **changes):
    sofake.build(recipe | changes, out=out, add=add, audit=False)
    return rows_of(out, changes.get("config", "set"))


def paint(request):
    """If the file named by the option `fuse` exists, it takes it away and kills its own process."""
    try:
        Path(request.options["fuse"]).unlink()
    except (KeyError, FileNotFoundError):
        return photo(request.seed, request.size)
    return signal.raise_signal(signal.SIGKILL)


def invert(request):
    """It draws on the image that it is given."""
    request.image.paste(ImageOps.invert(request.image), mask=request.mask)
    return request.image


def note_worker(file):
    file.write_text(f"{os.environ['OMP_NUM_THREADS']} threads, GPU {os.environ['CUDA_VISIBLE_DEVICES']}")


def paint_for_a_key(request):
    key = request.options["api_key"]
    if not key.startswith("planted"):
        raise PermissionError(f"Not for {key}")
    return photo(request.seed, request.size)
