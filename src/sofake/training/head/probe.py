"""The synthetic logit as a ridge regression: one pass over the rows, an exact answer, and no learning rate."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sofake.models.head.members import Member
from sofake.schema.labels import REAL, TAMPERED
from sofake.training.head.features import read_rows, read_summary_features
from sofake.training.head.folds import FoldPlan, LeftOut


class ZeroShot(NamedTuple):
    """A score that needs no training rows. It is standardised, and added to the regression's."""

    weights: Tensor
    """On an image's summary."""
    strength: float


def fit_probe(
    member: Member, left_out: LeftOut, plan: FoldPlan, shards: Sequence[Path], ridge: float, zero_shot: ZeroShot | None
) -> None:
    """Regress real as -1 and synthetic, or fake, as +1, with the two sides weighing the same.

    Tampered rows take no part: they are partly both, and as negatives they teach that generated faces are real.
    Nor do restyled forgeries. Galleries of AI images have captions and panels already, and restyled photographs are
    there to even that out.
    """
    parameter = next(member.synthetic.parameters())
    size = parameter.shape[1] + 1
    moments = torch.zeros(2, size, size, device=parameter.device)
    for shard in shards:
        rows = read_rows(shard)
        weights = torch.tensor([plan.weight(row) * plan.teaches(row, left_out) for row in rows], dtype=torch.float32)
        inputs = torch.nn.functional.pad(read_summary_features(shard), (0, 1), value=1) * weights.sqrt()[:, None]
        real = torch.tensor([row.label == REAL for row in rows])
        synthetic = torch.tensor([row.label not in (REAL, TAMPERED) and row.variant != "restyled" for row in rows])
        for side, chosen in zip(moments, (real, synthetic), strict=True):
            values = inputs[chosen & (weights > 0)].to(side.device)
            side.addmm_(values.T, values)
    solution = _solve(moments.cpu(), ridge, zero_shot)
    member.set_probe(solution[:-1], solution[-1])


def _solve(moments: Tensor, ridge: float, zero_shot: ZeroShot | None) -> Tensor:
    """The last input is a constant 1, so a side's last row holds its weighted sum, and its corner its weight."""
    totals = moments[:, -1:, -1:].clone()
    if not totals.all():
        return torch.zeros(moments.shape[1])
    real, synthetic = moments.div_(2 * totals)
    covariance = real + synthetic
    # Added afterwards: as one more input it would get no weight, since the others already fit the training rows.
    addition = zero_shot.strength * _standardised(zero_shot.weights, covariance) if zero_shot else 0
    covariance.diagonal().add_(ridge)
    solution: Tensor = torch.linalg.solve(covariance, synthetic[-1] - real[-1])
    return solution + addition


def _standardised(weights: Tensor, moments: Tensor) -> Tensor:
    """The weights, then a bias, whose score has a mean of 0 and a deviation of 1 over rows with these moments."""
    mean = moments[-1, :-1] @ weights
    centred = torch.cat([weights, -mean[None]])
    variance = centred @ moments @ centred
    return centred / variance.clamp(min=1e-12).sqrt()
