"""One calling convention for every generator and editor."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from sofake.core.errors import BadInput
from sofake.forge.editors import Request, edit
from sofake.forge.recipe import Maker
from sofake.models.services import Ledger

Backend = Callable[[Sequence[Request]], Sequence[Image.Image | BadInput]]


def fitted_folder(maker: Maker, work: Path) -> Path:
    return work / f"autoencoder-{maker.fit}-{maker.fit_steps}"


def open_backend(maker: Maker, *, editing: bool, ledger: Ledger, work: Path) -> Backend:
    if maker.backend == "diffusers":
        from sofake.forge.diffusion import Diffusion

        return Diffusion(maker, editing)
    if maker.backend == "autoencoder":
        from sofake.forge.autoencoders import Redrawer

        return _one_by_one(Redrawer(maker, maker.model or fitted_folder(maker, work)))
    if maker.backend in ("inference", "openai"):
        from sofake.forge.hosted import InferenceImages, OpenAIImages

        return _one_by_one((OpenAIImages if maker.backend == "openai" else InferenceImages)(maker, ledger))
    return _one_by_one(functools.partial(edit, maker.name))


def _one_by_one(make: Callable[[Request], Image.Image]) -> Backend:
    def attempt(request: Request) -> Image.Image | BadInput:
        try:
            return make(request)
        except BadInput as error:
            return error

    return lambda requests: [attempt(request) for request in requests]
