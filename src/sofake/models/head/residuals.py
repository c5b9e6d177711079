"""Pixel residuals at native resolution: how much energy each band of frequencies has, place by place.

The products are torch's and not NumPy's, whose idle BLAS threads would halve the backbone's speed.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

_BLOCK = 8
_STRIP = 64
# On JPEG's grid the bands show what was quantised; half a block off it, they show the texture beneath.
_OFFSETS = (0, 4)
_LUMA_EDGES, _CHROMA_EDGES = (0, 1, 2, 3, 4, 6, 8), (0, 1, 2, 4, 8)


def _band_matrix(edges: tuple[int, ...]) -> Tensor:
    """Averages the 64 coefficients into rectangular bands, leaving out the block's mean."""
    spans = np.array([[low <= k < high for k in range(_BLOCK)] for low, high in itertools.pairwise(edges)], np.float32)
    bands = np.kron(spans, spans)[1:]
    return torch.from_numpy((bands / bands.sum(axis=1, keepdims=True)).T.copy())


_COSINES = cv2.dct(np.eye(_BLOCK, dtype=np.float32), flags=cv2.DCT_ROWS)
_TRANSFORM = torch.from_numpy(np.kron(_COSINES, _COSINES))
_BANDS = (_band_matrix(_LUMA_EDGES), _band_matrix(_CHROMA_EDGES))

RESIDUAL_CHANNELS = len(_OFFSETS) * sum(bands.shape[1] for bands in _BANDS)


def residual_energy(image: Image.Image, grid: int) -> Tensor:
    """Log energies as (grid, grid, channels), over the whole image. It is worked in strips, to bound memory."""
    if min(image.size) < 2 * _BLOCK:
        lacking = [(0, max(2 * _BLOCK - side, 0)) for side in (image.height, image.width)]
        image = Image.fromarray(np.pad(np.asarray(image), [*lacking, (0, 0)], mode="edge"))
    maps = []
    for offset in _OFFSETS:
        across = _averaging((image.width - offset) // _BLOCK, grid)
        rows = torch.cat([across @ _block_energy(strip) for strip in _strips(image, offset)])
        maps.append(torch.tensordot(_averaging(len(rows), grid), rows, 1))
    return torch.cat(maps, dim=2)


def _strips(image: Image.Image, offset: int) -> Iterator[NDArray[Any]]:
    for top in range(offset, image.height - _BLOCK + 1, _STRIP):
        bottom = min(top + _STRIP, image.height)
        yield np.asarray(image.crop((offset, top, image.width, bottom)))


def _block_energy(pixels: NDArray[Any]) -> Tensor:
    planes = torch.from_numpy(np.stack(cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))))
    blocks = planes.unfold(1, _BLOCK, _BLOCK).unfold(2, _BLOCK, _BLOCK).flatten(3)
    luma, red, blue = (blocks.float() @ _TRANSFORM).square_()
    return (torch.cat([luma @ _BANDS[0], (red + blue) @ _BANDS[1]], dim=2) + 0.05).log_()


def _averaging(blocks: int, cells: int) -> Tensor:
    """For each cell, the share of it that each block covers."""
    edges, starts = torch.linspace(0, blocks, cells + 1)[:, None], torch.arange(blocks)
    return (torch.minimum(edges[1:], starts + 1) - torch.maximum(edges[:-1], starts)).clamp(min=0) * cells / blocks
