"""Making a heat map follow the outlines of things, by sharing heat between patches that look alike."""

import torch
from torch import Tensor
from torch.nn import functional

_SHARPNESS = 5


def smooth_heat(heat: Tensor, tokens: Tensor, share: float) -> Tensor:
    """Take `share` of each patch's logit from the other patches of its image, most from those most like it.

    Args:
        heat: logits, as (images, rows, columns).
        tokens: the patches' features, as (images, rows, columns, channels).
        share: from 0, which changes nothing, to 1.
    """
    if not share or heat[0].numel() == 1:
        return heat
    patches = tokens.flatten(1, 2)
    directions = functional.normalize(patches - patches.mean(1, keepdim=True), dim=-1)
    similarity = directions @ directions.mT
    similarity.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    borrowed = (_SHARPNESS * similarity).softmax(-1) @ heat.flatten(1)[..., None]
    return heat.lerp(borrowed.view_as(heat), share)
