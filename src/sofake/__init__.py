"""Find and explain forged social-media images.

The names in `__all__` are the public interface, with the rewards in `sofake.training.rewards`. Each is imported on
first use, so `import sofake` stays quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from sofake.core.errors import SofakeError
from sofake.core.version import __version__

if TYPE_CHECKING:
    from sofake.detection.detector import Detector
    from sofake.detection.inputs import Input
    from sofake.detection.sources.base import EvidenceSource
    from sofake.jobs.calibration import calibrate
    from sofake.jobs.chain import run
    from sofake.jobs.datasets import audit, build, pull
    from sofake.jobs.detection import detect, load_detector
    from sofake.jobs.publishing import push
    from sofake.jobs.scoring import evaluate, leaderboard, score
    from sofake.jobs.serving import create_app, serve
    from sofake.jobs.training import merge, prepare, train
    from sofake.jobs.workspace import init
    from sofake.schema.verdicts import Evidence, Verdict

__all__ = [
    "Detector",
    "Evidence",
    "EvidenceSource",
    "Input",
    "SofakeError",
    "Verdict",
    "__version__",
    "audit",
    "build",
    "calibrate",
    "create_app",
    "detect",
    "evaluate",
    "init",
    "leaderboard",
    "load_detector",
    "merge",
    "prepare",
    "pull",
    "push",
    "run",
    "score",
    "serve",
    "train",
]

_HOMES = {
    "schema.verdicts": ("Evidence", "Verdict"),
    "detection.detector": ("Detector",),
    "detection.inputs": ("Input",),
    "detection.sources.base": ("EvidenceSource",),
    "jobs.calibration": ("calibrate",),
    "jobs.chain": ("run",),
    "jobs.datasets": ("audit", "build", "pull"),
    "jobs.detection": ("detect", "load_detector"),
    "jobs.serving": ("create_app", "serve"),
    "jobs.publishing": ("push",),
    "jobs.scoring": ("evaluate", "leaderboard", "score"),
    "jobs.training": ("merge", "prepare", "train"),
    "jobs.workspace": ("init",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"sofake.{module}"), name)
    raise AttributeError(f"module 'sofake' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)


def _register_pipeline(pipelines: Any) -> None:
    importlib.import_module("sofake.serving.pipeline").register(pipelines.PIPELINE_REGISTRY)


# Through transformers' own registry, but only once something imports its pipelines: doing so here would take seconds.
wrapt.register_post_import_hook(_register_pipeline, "transformers.pipelines")
