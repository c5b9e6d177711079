"""Generators that are called as services."""

import base64

from PIL import Image

from sofake.core.errors import BadInput
from sofake.core.images import encode, open_image
from sofake.core.masks import mask_image
from sofake.forge.editors import Request
from sofake.forge.recipe import Maker
from sofake.models.services import Ledger, Service

_TIMEOUT_SECONDS = 600


class InferenceImages:
    def __init__(self, maker: Maker, ledger: Ledger) -> None:
        from huggingface_hub import InferenceClient

        self._maker, self._service = maker, Service(maker.base_url, maker.key_name, ledger)
        self._client = InferenceClient(
            maker.base_url or maker.model,
            provider=maker.provider or ("hf-inference" if maker.base_url else "auto"),
            token=self._service.key,
            timeout=_TIMEOUT_SECONDS,
        )

    def __call__(self, request: Request) -> Image.Image:
        def generate() -> bytes:
            image = self._client.text_to_image(request.prompt, seed=request.seed, **self._maker.options)
            return encode(open_image(image))

        identity = [self._maker.model, self._maker.options, request.prompt, request.seed]
        return open_image(self._service.call(identity, generate))


class OpenAIImages:
    def __init__(self, maker: Maker, ledger: Ledger) -> None:
        self._maker, self._service = maker, Service(maker.base_url, maker.key_name, ledger)
        self._client = self._service.openai_client()

    def __call__(self, request: Request) -> Image.Image:
        arguments = {"model": self._maker.model_for(request.mask is not None), "prompt": request.prompt}
        arguments |= self._maker.options
        files = {}
        if request.mask is not None:
            # This API edits where the mask is transparent: the opposite of a diffusers mask.
            hole = request.image.convert("RGBA")
            hole.putalpha(mask_image(~request.mask))
            files = {"image": encode(request.image), "mask": encode(hole)}

        def generate() -> bytes:
            uploads = {name: (f"{name}.png", data, "image/png") for name, data in files.items()}
            reply = (self._client.images.edit if files else self._client.images.generate)(**arguments, **uploads)
            if not reply.data or not reply.data[0].b64_json:
                raise BadInput("the service sent no image; a DALL-E model needs `options: {response_format: b64_json}`")
            return base64.b64decode(reply.data[0].b64_json)

        # The API takes no seed, but the seed still tells one row's request from another's.
        return open_image(self._service.call([arguments, request.seed, *files.values()], generate))
