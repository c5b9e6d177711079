"""Evidence sources for the tests, named by dotted path."""

import numpy as np

import sofake
from support.pictures import block

asked, returned = [], []


class Says:
    """Gives the same evidence for every image."""

    batch_size = 3

    def __init__(self, region=None, **evidence):
        self.evidence = sofake.Evidence(mask=region and block(box=region), **evidence)

    def examine(self, inputs):
        asked.append(len(inputs))
        return [self.evidence] * len(inputs)


class Raises:
    def __init__(self, kind):
        self.kind = {"bug": RuntimeError, "down": sofake.SofakeError, "memory": MemoryError}[kind]

    def examine(self, inputs):
        asked.append(len(inputs))
        raise self.kind("no luck")


class Miscounts:
    def examine(self, inputs):
        return []


class SeesBytes:
    def examine(self, inputs):
        return [sofake.Evidence(details={"bytes": entry.data and len(entry.data)}) for entry in inputs]


def channel(image, index):
    """Sure of a forgery in step with one channel's brightness."""
    asked.append(1)
    return {"scores": {"fake": float(np.asarray(image)[..., index].mean() / 255)}}


def unsure(image):
    return {"label": "tampered", "uncertain": True}


def shrinks(image):
    image.thumbnail((8, 8))
    return "real"


def echo(image):
    return returned[0]


def in_turn(image):
    return next(returned[0])


def backwards(image):
    return 1 - channel(image, 0)["scores"]["fake"]


def knows_black(image):
    return sofake.Evidence(label=None if np.asarray(image).any() else "fake")


def exits(image):
    raise SystemExit(1)
