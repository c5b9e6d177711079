"""Redrawing an image through a `diffusers` autoencoder: a pretrained one, or a toy fitted on the spot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from tqdm import trange

from sofake.core.files import atomic_folder
from sofake.imaging.images import shrink
from sofake.models.loading import pick_device, weights
from sofake.storage.steps import Outputs, finish

_CROP = 32


class Redrawer:
    def __init__(self, name: str | Path, device: str | None, subfolder: str | None, revision: str | None) -> None:
        where = {key: value for key, value in (("subfolder", subfolder), ("revision", revision)) if value}
        self._model = weights(diffusers.AutoModel, name, pick_device(device), **where)

    def __call__(self, image: Image.Image) -> Image.Image:
        width, height = image.size
        pixels = _tensor(np.asarray(image)[None]).to(self._model.device, self._model.dtype)
        padded = torch.nn.functional.pad(pixels, (0, -width % 32, 0, -height % 32), mode="replicate")
        redrawn = _round_trip(self._model, padded)[0, :, :height, :width].float().permute(1, 2, 0)
        return Image.fromarray(((redrawn.clamp(-1, 1) + 1) * 127.5).round().byte().cpu().numpy())


def fit_autoencoder(design: str, steps: int, photographs: Iterable[Image.Image], seed: int, folder: Path) -> None:
    """Fit a toy on crops of the photographs. It blurs and rings as a weak decoder does; it is no image generator."""
    rng = np.random.default_rng(seed)
    pool = [np.asarray(shrink(image, 512)) for image in photographs]
    pool = [np.pad(p, [(0, max(_CROP - side, 0)) for side in p.shape[:2]] + [(0, 0)], mode="edge") for p in pool]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _toy(design).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=max(steps, 20), pct_start=0.1)
    for _ in trange(steps, desc=f"Fitting the toy autoencoder ({design})", leave=False):
        crops = []
        for index in rng.integers(len(pool), size=16):
            y, x = (rng.integers(side - _CROP + 1) for side in pool[index].shape[:2])
            crops.append(pool[index][y : y + _CROP, x : x + _CROP][..., rng.permutation(3)])
        batch = _tensor(np.stack(crops))
        optimizer.zero_grad()
        torch.nn.functional.l1_loss(_round_trip(model, batch), batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    with atomic_folder(folder) as partial:
        model.to(memory_format=torch.contiguous_format).save_pretrained(partial)
        finish(Outputs(), partial)


def _toy(design: str) -> Any:
    if design == "tiny":
        return diffusers.AutoencoderTiny(
            encoder_block_out_channels=(16, 16, 16),
            decoder_block_out_channels=(16, 16, 16),
            num_encoder_blocks=(1, 1, 1),
            num_decoder_blocks=(1, 1, 1),
            latent_channels=8,
        )
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(8, 16),
        latent_channels=3,
        norm_num_groups=1,
        mid_block_add_attention=False,
    )


def _tensor(pixels: Any) -> torch.Tensor:
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1


def _round_trip(model: Any, pixels: torch.Tensor) -> torch.Tensor:
    encoded = model.encode(pixels)
    redrawn: torch.Tensor = model.decode(encoded.latents if "latents" in encoded else encoded.latent_dist.mode()).sample
    return redrawn
