"""`backend: diffusers`: any text-to-image or inpainting pipeline."""

import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from PIL import Image
from pydantic import PositiveInt

from sofake.core.errors import SofakeError
from sofake.forge.backends.base import Backend, BuildContext, GeneratedImage, Prompted, Request, unknown_options
from sofake.imaging.boxes import Size
from sofake.imaging.images import resize
from sofake.models.checkpoints import portable_model
from sofake.models.downloads import revision_of
from sofake.schema.sample import Provenance

# Below this, an inpainter starts from the old pixels and leaves the old object showing. SD 3's default is 0.6.
_REPLACING_STRENGTH = 0.99


class Diffusion(Prompted):
    model: str
    edit_model: str | None = None
    revision: str | None = None
    variant: str | None = None
    device: str | None = None
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    offload: Literal["none", "model", "sequential"] = "none"
    batch_size: PositiveInt = 4

    @property
    def batch(self) -> int:
        return self.batch_size

    def missing(self, editing: bool) -> Iterator[str]:
        if self.options and (kind := _pipeline_class(self.weights(editing), self.revision, editing)):
            yield from unknown_options(self.name, self.options, kind.__call__)

    def weights(self, editing: bool) -> str:
        return self.edit_model if editing and self.edit_model else self.model

    def open(self, context: BuildContext, editing: bool) -> Backend:
        name = self.weights(editing)
        pipeline = self._load(name, editing)
        for message in unknown_options(self.name, self.options, pipeline.__call__):
            raise SofakeError(message)
        provenance = Provenance(model=portable_model(name), revision=self.revision or revision_of(name))
        return functools.partial(self._draw, pipeline, provenance)

    def _load(self, name: str, editing: bool) -> Any:
        import diffusers
        import torch

        from sofake.models.loading import fast_dtype, pick_device, pretrained

        device = torch.empty(0, device=pick_device(self.device)).device  # offloading takes a bare "cuda" for cuda:0
        automatic = torch.float32 if device.type == "cpu" else fast_dtype(device)
        dtype = automatic if self.dtype == "auto" else getattr(torch, self.dtype)
        load = functools.partial(
            pretrained, diffusers.DiffusionPipeline, name, revision=self.revision, dtype=dtype, use_safetensors=True
        )
        try:
            pipeline = load(variant=self.variant)
        except SofakeError as error:
            if self.variant:
                raise
            try:  # some models, such as Stable Diffusion's inpainter, have safetensors only in this variant
                pipeline = load(variant="fp16")
            except SofakeError:
                raise error from None
        if editing != _inpaints(pipeline):
            task = diffusers.AutoPipelineForInpainting if editing else diffusers.AutoPipelineForText2Image
            pipeline = task.from_pipe(pipeline)
        if self.offload == "none" or device.type == "cpu":
            pipeline.to(device)
        else:
            getattr(pipeline, f"enable_{self.offload}_cpu_offload")(device=device)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def _draw(self, pipeline: Any, provenance: Provenance, requests: Sequence[Request]) -> list[GeneratedImage]:
        """Edits come in batches of one size. Noise is drawn on the CPU, so a seed means the same on any device."""
        import torch

        options = default_options(pipeline, requests[0]) | self.options
        inputs: dict[str, Any] = {"prompt": [request.prompt for request in requests]}
        if masks := [request.mask for request in requests if request.mask]:
            size = options["width"], options["height"]
            inputs["image"] = [resize(request.image, size) for request in requests]
            inputs["mask_image"] = [mask.resize(size, Image.Resampling.NEAREST) for mask in masks]
        if isinstance(options.get("negative_prompt"), str):  # some pipelines want one for each prompt
            inputs["negative_prompt"] = [options["negative_prompt"]] * len(requests)
        noise = [torch.Generator().manual_seed(request.seed) for request in requests]
        images = pipeline(generator=noise, **options | inputs).images
        return [GeneratedImage(image, provenance | {"options": options or None}) for image in images]


def default_options(pipeline: Any, request: Request) -> dict[str, Any]:
    """What a pipeline must be told where its own defaults would give poor forgeries."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(pipeline.__call__).parameters.items()}
    options: dict[str, Any] = {}
    if (defaults.get("true_cfg_scale") or 1) > 1:
        options["negative_prompt"] = " "  # without one, Qwen-Image turns its guidance off
    if request.mask:
        options["width"], options["height"] = _own_size(pipeline, request.size)
        if defaults.get("strength", 1) < _REPLACING_STRENGTH:
            options["strength"] = 1.0
    return options


def _inpaints(pipeline: Any) -> bool:
    return "mask_image" in inspect.signature(pipeline.__call__).parameters


def _pipeline_class(name: str, revision: str | None, editing: bool) -> Any:
    """The class that will run, from the model's index alone. None where only loading the model can tell."""
    import diffusers
    from diffusers.pipelines import auto_pipeline

    try:
        kind = getattr(diffusers, diffusers.DiffusionPipeline.load_config(name, revision=revision)["_class_name"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if editing == _inpaints(kind):
        return kind
    generating = auto_pipeline.AUTO_TEXT2IMAGE_PIPELINES_MAPPING
    inpainting = auto_pipeline.AUTO_INPAINT_PIPELINES_MAPPING
    stated, wanted = (generating, inpainting) if editing else (inpainting, generating)
    return next((wanted.get(family) for family, each in stated.items() if each is kind), None)


def _own_size(pipeline: Any, size: Size) -> Size:
    """This shape, with the area that the model was trained at: 512 by 512 pixels for SD 1.5, 1024 for SDXL."""
    latent_side = getattr(pipeline, "default_sample_size", None)
    if latent_side is None and hasattr(pipeline, "unet"):
        latent_side = pipeline.unet.config.get("sample_size")
    scale = 1.0
    if isinstance(latent_side, int) and hasattr(pipeline, "vae_scale_factor"):
        scale = latent_side * pipeline.vae_scale_factor / math.sqrt(size[0] * size[1])
    return max(round(size[0] * scale / 16), 1) * 16, max(round(size[1] * scale / 16), 1) * 16
