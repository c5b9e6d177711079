"""Asking a model behind an OpenAI-compatible endpoint about one image. It may be a reasoning model."""

from typing import Any

from sofake.core.errors import BadInput
from sofake.core.text import data_uri
from sofake.models.services.client import Answer, PaidService

_REASONING_TOKENS = 8192


class Completions:
    """No list of reasoning models stays true, so one is known by how it answers, and from then on asked its way."""

    def __init__(self, service: PaidService, model: str) -> None:
        self._service, self._model = service, model
        self._client = service.openai_client()
        self._takes_temperature = True
        self._reasons = False

    def __call__(self, png: bytes, prompt: str, max_tokens: int) -> str:
        """The reply, of about `max_tokens` at most. Raises `BadInput` if the model refuses, or says nothing."""
        url = data_uri("image/png", png)
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
        messages = [{"role": "user", "content": content}]
        answer = self._service.answer([self._model, png, prompt, max_tokens], lambda: self._ask(messages, max_tokens))
        return answer.content.decode(errors="replace").strip()

    def _ask(self, messages: object, max_tokens: int) -> Answer:
        reply = self._create(messages, max_tokens)
        choice = reply.choices[0]
        if text := (choice.message.content or "").strip():
            return Answer(text.encode(errors="replace"), reply.model)
        if choice.finish_reason != "length" or self._reasons:
            raise BadInput(f"the model gave no reply ({choice.message.refusal or choice.finish_reason})")
        self._reasons = True  # its hidden reasoning used up every token
        if self._service.ledger:
            self._service.ledger.spend()
        return self._ask(messages, max_tokens)

    def _create(self, messages: object, max_tokens: int) -> Any:
        import openai

        try:
            return self._client.chat.completions.create(
                model=self._model,
                messages=messages,
                max_completion_tokens=max_tokens + (_REASONING_TOKENS if self._reasons else 0),
                temperature=0 if self._takes_temperature else openai.omit,
            )
        except openai.BadRequestError as error:
            if error.param != "temperature" or not self._takes_temperature:
                raise
        self._takes_temperature, self._reasons = False, True
        return self._create(messages, max_tokens)
