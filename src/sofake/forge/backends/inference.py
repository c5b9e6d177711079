"""`backend: inference`: a generator behind huggingface_hub's InferenceClient."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sofake.core.images import encode, open_image
from sofake.core.retries import with_retries
from sofake.forge.backends.base import Backend, Made, Maker, Request, Workplace, one_by_one, unknown_options
from sofake.models.services import Answer, Service
from sofake.models.stored import portable_model

_TIMEOUT_SECONDS = 600


class Inference(Maker):
    model: str
    provider: str | None = None
    base_url: str | None = None
    key_env: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    edits = False
    prompted = needs_prompt = True

    def missing(self, editing: bool) -> Iterator[str]:
        from huggingface_hub import InferenceClient, get_token

        key_env = self.key_env or "HF_TOKEN"
        if not (self.base_url or os.environ.get(key_env) or get_token()):
            yield f"{self.name} needs a key. Set {key_env} in the environment."
        yield from unknown_options(self.name, self.options, InferenceClient.text_to_image)

    def request(self, request: Request) -> Request:
        return replace(request, options=self.options)

    def open(self, workplace: Workplace, editing: bool) -> Backend:
        from huggingface_hub import InferenceClient

        service = Service(self.base_url, self.key_env or "HF_TOKEN", workplace.ledger)
        provider: Any = self.provider or ("hf-inference" if self.base_url else "auto")
        client = InferenceClient(
            self.base_url or self.model, provider=provider, token=service.key, timeout=_TIMEOUT_SECONDS
        )

        def make(request: Request) -> Made:
            def send() -> Answer:
                image = client.text_to_image(request.prompt, seed=request.seed, **self.options)
                return Answer(encode(open_image(image)))

            identity = [self.model, self.options, request.prompt, request.seed]
            answer = service.answer(identity, lambda: with_retries(send), open_image)
            return Made(open_image(answer.content), {"model": portable_model(self.model)})

        return one_by_one(make)
