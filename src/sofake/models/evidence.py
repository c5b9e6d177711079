"""The evidence head: small networks on a frozen DINO backbone and pixel residuals.

It is an ensemble. Each member is trained without one fold of the groups, so every training row has a member that never
saw it. Those out-of-fold findings calibrate the head, and are what a guided policy is trained on.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel

from sofake.core.hashing import digest
from sofake.core.labels import LABELS
from sofake.models.loading import inference
from sofake.models.residuals import RESIDUAL_CHANNELS, residual_energy

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=np.float32)


class EvidenceConfig(PreTrainedConfig):  # type: ignore[misc]
    model_type = "sofake-evidence"

    def __init__(
        self,
        features: dict[str, Any] | None = None,
        layers: tuple[int, ...] = (3, 6, 9, 12),
        image_size: int = 336,
        width: int = 48,
        folds: int = 3,
        calibration: list[list[float]] | None = None,
        mask_threshold: float = 0.5,
        real_quantiles: list[float] | None = None,
        **options: Any,
    ) -> None:
        self.features = features or {"model_type": "dinov2"}
        """The backbone's own config."""
        self.layers, self.image_size, self.width, self.folds = list(layers), image_size, width, folds
        self.calibration = calibration or np.eye(len(LABELS), len(LABELS) + 1).tolist()
        """One row for each class: weights on the three logits, then a bias."""
        self.mask_threshold = mask_threshold
        self.real_quantiles = real_quantiles or []
        """Evenly spaced quantiles of the chance of forgery that held-out real images were given."""
        super().__init__(**options)


class Features(NamedTuple):
    """What the frozen parts make of a batch. `tokens` and `residuals` have their channels last."""

    tokens: Tensor
    summary: Tensor
    residuals: Tensor


class Member(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.semantic = nn.Linear(channels, width)
        self.forensic = nn.Sequential(
            nn.BatchNorm2d(2 * RESIDUAL_CHANNELS), nn.Conv2d(2 * RESIDUAL_CHANNELS, width, 1), nn.GELU()
        )
        self.mix = nn.Conv2d(4 * width, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, width, 3, padding=gap, dilation=gap))
            for gap in (1, 2, 4, 1)
        )
        self.heat = nn.Sequential(nn.BatchNorm2d(width), nn.GELU(), nn.Conv2d(width, 1, 1))
        self.synthetic = nn.Sequential(
            nn.BatchNorm1d(2 * channels, affine=False), nn.Dropout(0.3), nn.Linear(2 * channels, 1)
        )

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """Logits for the classes, and for each cell of the heat map."""
        semantic = functional.dropout2d(
            functional.gelu(self.semantic(features.tokens)).permute(0, 3, 1, 2), 0.1, self.training
        )
        residuals = features.residuals.permute(0, 3, 1, 2)
        local = torch.cat([semantic, self.forensic(_with_contrast(residuals))], dim=1)
        hidden = self.mix(_with_contrast(local))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        heat = self.heat(hidden)[:, 0].float()
        # An image is as tampered as its most suspect cells, so the verdict and the map cannot part ways.
        tampered = heat.flatten(1).topk(max(heat[0].numel() // 32, 1)).values.mean(1)
        # Scaled down, or with thousands of inputs each optimiser step would throw this logit about.
        synthetic = self.synthetic(features.summary)[:, 0].float() / 16
        return torch.stack([torch.zeros_like(tampered), synthetic, tampered], dim=1), heat


def _with_contrast(maps: Tensor) -> Tensor:
    """Each cell beside its difference from the whole image: an edit shows by differing from the rest."""
    return torch.cat([maps, maps - maps.mean(dim=(2, 3), keepdim=True)], dim=1)


class EvidenceModel(PreTrainedModel):  # type: ignore[misc]
    config_class = EvidenceConfig
    main_input_name = "pixel_values"

    def __init__(self, config: EvidenceConfig) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.features))
        self.members = self.new_members()
        self.post_init()

    def new_members(self) -> nn.ModuleList:
        channels = len(self.config.layers) * self.backbone.config.hidden_size
        return nn.ModuleList(Member(channels, self.config.width) for _ in range(self.config.folds))

    @property
    def grid(self) -> int:
        return int(self.config.image_size // self.backbone.config.patch_size)

    def fold_of(self, group: str) -> int:
        return int(int(digest("fold", group), 16) % self.config.folds)

    def preprocess(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """The arguments of `forward` for one image. The backbone sees all of it, squeezed into a square."""
        small = image.resize((self.config.image_size,) * 2, Image.Resampling.BICUBIC, reducing_gap=3)
        pixels = (np.asarray(small, dtype=np.float32) / 255 - _MEAN) / _DEVIATION
        return torch.from_numpy(pixels).permute(2, 0, 1)[None], residual_energy(image, self.grid)[None]

    def extract(self, pixel_values: Tensor, residuals: Tensor) -> Features:
        flexible = "interpolate_pos_encoding" in inspect.signature(self.backbone.forward).parameters
        options = {"interpolate_pos_encoding": True} if flexible else {}
        with inference(self.device):
            states = self.backbone(pixel_values.to(self.device), output_hidden_states=True, **options).hidden_states
        layers = [states[layer].float() for layer in self.config.layers]
        stacked = torch.cat([functional.layer_norm(state, state.shape[-1:]) for state in layers], dim=-1)
        patches = stacked[:, -(self.grid**2) :]  # the class token and any registers come first
        summary = torch.cat([stacked[:, 0], patches.mean(1)], dim=-1)
        tokens = patches.unflatten(1, (self.grid, self.grid))
        return Features(tokens, summary, residuals.to(self.device))

    def calibrate(self, logits: Tensor) -> Tensor:
        matrix = torch.tensor(self.config.calibration, device=logits.device)
        return (logits @ matrix[:, :-1].T + matrix[:, -1]).softmax(-1)

    def forward(self, pixel_values: Tensor, residuals: Tensor, fold: int | None = None) -> tuple[Tensor, Tensor]:
        """Class probabilities and the heat map's logits; with `fold`, from the member that never saw that fold."""
        features = self.extract(pixel_values, residuals)
        outputs = [member(features) for member in (self.members if fold is None else [self.members[fold]])]
        logits, heat = (torch.stack(values).mean(0) for values in zip(*outputs, strict=True))
        return self.calibrate(logits), heat


AutoConfig.register(EvidenceConfig.model_type, EvidenceConfig, exist_ok=True)
AutoModel.register(EvidenceConfig, EvidenceModel, exist_ok=True)
