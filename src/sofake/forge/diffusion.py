"""Any `diffusers` text-to-image or inpainting pipeline."""

import inspect
from collections.abc import Sequence
from typing import Any

import diffusers
import torch
from PIL import Image

from sofake.core.errors import SofakeError, suggest
from sofake.core.masks import mask_image
from sofake.forge.editors import Request
from sofake.forge.recipe import Maker
from sofake.models.loading import fast_dtype, pick_device, pretrained


class Diffusion:
    def __init__(self, maker: Maker, editing: bool) -> None:
        device, name = pick_device(maker.device), maker.model_for(editing) or ""
        automatic = torch.float32 if device.type == "cpu" else fast_dtype(device)
        self._pipeline = pretrained(
            diffusers.DiffusionPipeline,
            name,
            revision=maker.revision,
            variant=maker.variant,
            dtype=automatic if maker.dtype == "auto" else getattr(torch, maker.dtype),
            use_safetensors=True,
        )
        if editing != ("mask_image" in self._parameters()):
            task = diffusers.AutoPipelineForInpainting if editing else diffusers.AutoPipelineForText2Image
            self._pipeline = task.from_pipe(self._pipeline)
        if maker.offload == "none" or device.type == "cpu":
            self._pipeline.to(device)
        else:
            getattr(self._pipeline, f"enable_{maker.offload}_cpu_offload")(device=device)
        self._pipeline.set_progress_bar_config(disable=True)
        self._options = maker.options
        for option in set(maker.options) - self._parameters():
            raise SofakeError(f"{maker.name} has no option '{option}'. {suggest(option, self._parameters())}")

    def __call__(self, requests: Sequence[Request]) -> list[Image.Image]:
        """The requests are of one size. Noise is drawn on the CPU, so a seed means the same on any device."""
        inputs: dict[str, Any] = {}
        if masks := [mask_image(request.mask) for request in requests if request.mask is not None]:
            width, height = (-(-side // 16) * 16 for side in requests[0].image.size)
            inputs = {"image": [r.image for r in requests], "mask_image": masks, "width": width, "height": height}
        output = self._pipeline(
            prompt=[request.prompt for request in requests],
            generator=[torch.Generator().manual_seed(request.seed) for request in requests],
            **inputs | self._options,
        )
        return list(output.images)

    def _parameters(self) -> set[str]:
        return set(inspect.signature(self._pipeline.__call__).parameters)
