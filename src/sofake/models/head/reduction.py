"""Making the backbone's features small enough to store for millions of rows."""

import torch
from torch import Tensor, nn

from sofake.models.head.members import Features

STEPS_PER_DEVIATION = 24
"""Reduced tokens are whole multiples of its inverse, and so fit in a byte each."""


class Reducer(nn.Module):
    """Keeps the leading principal components of each layer's tokens, and standardises the summary."""

    token_mean: Tensor
    projection: Tensor
    summary_mean: Tensor
    summary_scale: Tensor

    def __init__(self, layers: int, channels: int, components: int, summary_channels: int) -> None:
        super().__init__()
        self.register_buffer("token_mean", torch.zeros(layers, channels))
        self.register_buffer("projection", torch.zeros(layers, channels, components))
        self.register_buffer("summary_mean", torch.zeros(summary_channels))
        self.register_buffer("summary_scale", torch.ones(summary_channels))

    def forward(self, features: Features) -> Features:
        layers = features.tokens.unflatten(-1, self.token_mean.shape) - self.token_mean
        tokens = torch.einsum("byxlc,lck->byxlk", layers, self.projection).flatten(-2)
        tokens = (tokens * STEPS_PER_DEVIATION).round().clamp(-127, 127) / STEPS_PER_DEVIATION
        return Features(tokens, (features.summary - self.summary_mean) * self.summary_scale, features.residuals)

    def weights_for(self, direction: Tensor) -> Tensor:
        """Weights for which `standardised summary @ weights` is `pooled output @ direction` plus a constant."""
        weights = torch.zeros_like(self.summary_scale, device=direction.device)
        weights[: len(direction)] = direction
        return weights / self.summary_scale.to(direction.device)

    def fit(self, tokens: Tensor, summaries: Tensor) -> None:
        """Fit on a sample: `tokens` is (patches, channels of all layers), and `summaries` is (images, channels)."""
        layers, channels, components = self.projection.shape
        for layer, values in enumerate(tokens.cpu().split(channels, dim=1)):
            mean, deviation = values.mean(0), values.std(0) + 1e-6
            variances, axes = torch.linalg.eigh(((values - mean) / deviation).T.cov())
            whitening = axes[:, -components:] / (variances[-components:].clamp(min=0) + 1e-4).sqrt()
            self.token_mean[layer] = mean
            self.projection[layer] = whitening / deviation[:, None]
        # A summary then has a length of about 1, shared equally between the pooled output and the layers' means.
        pooled = summaries.shape[1] - layers * channels
        block_sizes = torch.tensor([pooled] * pooled + [layers * channels] * (layers * channels))
        self.summary_mean[:] = summaries.mean(0)
        self.summary_scale[:] = (2 * block_sizes * (summaries.cpu().var(0, correction=0) + 1e-6)).rsqrt()
