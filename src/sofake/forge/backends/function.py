"""`backend: package.module:function`: the user's own generator or editor."""

import copy
import traceback
from collections.abc import Iterator
from typing import Any

from PIL import Image

from sofake.core.errors import BadInput, SofakeError, first_line
from sofake.core.imports import import_callable, import_named
from sofake.forge.backends.base import Backend, BuildContext, GeneratedImage, Prompted, Request, one_by_one
from sofake.imaging.images import open_image
from sofake.models.checkpoints import portable_model
from sofake.models.services.redaction import without_echoes
from sofake.schema.sample import Provenance


class Function(Prompted):
    """The function takes a `Request` and returns an image, or None to leave that row out."""

    model: str | None = None
    revision: str | None = None

    needs_prompt = False

    def missing(self, editing: bool) -> Iterator[str]:
        try:
            import_callable(self.backend)
        except SofakeError as error:
            yield str(error)

    def open(self, context: BuildContext, editing: bool) -> Backend:
        function = import_named(self.backend, context.home)
        provenance = Provenance(revision=self.revision)
        if self.model:
            provenance["model"] = portable_model(self.model)
        return one_by_one(lambda request: GeneratedImage(self._call(function, request), provenance))

    def _call(self, function: Any, request: Request) -> Image.Image:
        try:
            output = function(copy.deepcopy(request))  # it may well draw on the image that it is given
        except MemoryError:
            raise
        except Exception as error:  # the user's code may fail in any way
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = without_echoes(first_line(error), self.options)
            raise SofakeError(
                f"{self.backend} raised {type(error).__name__} at {place.filename}, line {place.lineno}: "
                f"{cause}. Mend it and run again: finished work is kept."
            ) from error
        if output is None:
            raise BadInput(f"{self.backend} returned None")
        if not isinstance(output, Image.Image | bytes):
            raise SofakeError(f"{self.backend} returned a value of type {type(output).__name__}. Return a PIL image.")
        return open_image(output)
