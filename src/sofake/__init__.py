"""Find and explain forged social-media images.

The names in `__all__` are the public interface, with the rewards in `sofake.training.rewards`. They are listed in
`__init__.pyi`, and each is imported on first use, so `import sofake` stays quick.
"""

import importlib
from typing import Any

import lazy_loader
import wrapt

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _register_pipeline(pipelines: Any) -> None:
    importlib.import_module("sofake.serving.pipeline").register(pipelines.PIPELINE_REGISTRY)


# Through transformers' own registry, but only once something imports its pipelines: doing so here would take seconds.
wrapt.register_post_import_hook(_register_pipeline, "transformers.pipelines")
