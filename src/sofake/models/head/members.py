"""The small network of which the evidence head holds several."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sofake.models.head.residuals import RESIDUAL_CHANNELS

# Without it, with thousands of inputs, each optimiser step would throw the synthetic logit about.
_SYNTHETIC_DAMPING = 16


class Features(NamedTuple):
    """What the frozen parts make of a batch. `tokens` and `residuals` have their channels last."""

    tokens: Tensor
    summary: Tensor
    residuals: Tensor

    def take(self, rows: Tensor) -> "Features":
        return Features(*(tensor[rows] for tensor in self))


class Logits(NamedTuple):
    classes: Tensor
    """Real, which is always 0, synthetic and tampered."""
    edited: Tensor
    """For each cell, that it was edited."""
    region: Tensor
    """For each cell, that it was edited given that the image was. A member with one map gives `edited` again."""


class Member(nn.Module):
    """A linear probe for wholly synthetic images, and a few convolutions for edits."""

    def __init__(self, token_channels: int, summary_channels: int, width: int, maps: int) -> None:
        super().__init__()
        self.semantic = nn.Linear(token_channels, width)
        self.forensic = nn.Sequential(
            nn.BatchNorm2d(2 * RESIDUAL_CHANNELS), nn.Conv2d(2 * RESIDUAL_CHANNELS, width, 1), nn.GELU()
        )
        self.mix = nn.Conv2d(4 * width, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=gap, dilation=gap))
            for gap in (1, 2, 4, 1)
        )
        self.heat = nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, maps, 1))
        self.synthetic = nn.Sequential(
            nn.BatchNorm1d(summary_channels, affine=False), nn.Dropout(0.3), nn.Linear(summary_channels, 1)
        )

    def forward(self, features: Features) -> Logits:
        semantic = functional.gelu(self.semantic(features.tokens)).permute(0, 3, 1, 2)
        semantic = functional.dropout2d(semantic, 0.1, self.training)
        forensic = self.forensic(_with_contrast(features.residuals.permute(0, 3, 1, 2)))
        hidden = self.mix(_with_contrast(torch.cat([semantic, forensic], dim=1)))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        maps = self.heat(hidden).float()
        edited, region = maps[:, 0], maps[:, -1]
        # An image is as tampered as its most suspect cells.
        tampered = edited.flatten(1).topk(max(edited[0].numel() // 32, 1)).values.mean(1)
        synthetic = self.synthetic(features.summary)[:, 0].float() / _SYNTHETIC_DAMPING
        return Logits(torch.stack([torch.zeros_like(tampered), synthetic, tampered], dim=1), edited, region)

    def set_probe(self, weight: Tensor, bias: Tensor) -> None:
        """Make the synthetic logit `summary @ weight + bias`."""
        self.synthetic[0].reset_running_stats()  # type: ignore[operator]
        scaled = {"weight": weight[None] * _SYNTHETIC_DAMPING, "bias": bias[None] * _SYNTHETIC_DAMPING}
        self.synthetic[2].load_state_dict(scaled)


def average(outputs: list[Logits]) -> Logits:
    """What an ensemble says."""
    return Logits(*(torch.stack(values).mean(0) for values in zip(*outputs, strict=True)))


def _with_contrast(maps: Tensor) -> Tensor:
    """Each cell beside its difference from the whole image: an edit shows by differing from the rest."""
    return torch.cat([maps, maps - maps.mean(dim=(2, 3), keepdim=True)], dim=1)
