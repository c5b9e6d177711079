"""A generator and a detector such as users write. The stored panel holds this file's hash: do not edit it."""

import numpy as np
from PIL import ImageOps


def posterize(request):
    return ImageOps.posterize(request.image, 2)


def blueness(image):
    red, _, blue = np.asarray(image).mean((0, 1))
    return float(1 / (1 + np.exp((red - blue) / 20)))
