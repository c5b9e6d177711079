"""The report's plots, each as a data URI."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sofake.benchmark.baselines import headline
from sofake.core.text import data_uri
from sofake.storage.models import History
from sofake.storage.results import Curves, Result, Slice

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9730d", "#999999"


def result_plots(result: Result) -> dict[str, str]:
    plots = {"ROC": _roc(result.curves), "Calibration": _calibration(result.curves)} if result.curves else {}
    sweeps = defaultdict(list)
    for condition, entry in result.robustness.items():
        name, _, level = condition.partition(":")
        if level:
            sweeps[name].append((level, entry))
    for name, steps in sweeps.items():
        plots[f"Robustness: {name}"] = _sweep(name, headline(result.scores), [("clean", result), *steps])
    return plots


def training_plots(history: History) -> dict[str, str]:
    plots: dict[str, str] = {}
    for stage, logs in history.items():
        panels = {f"{stage}: loss": ["loss"]}
        if stage == "grpo" and logs:
            panels = {
                "grpo: rewards": [key for key in logs[0] if key.startswith("rewards/") and key.endswith("/mean")],
                "grpo: predicted classes": [key for key in logs[0] if key.startswith("predicted/")],
                "grpo: KL to the SFT model": ["kl"],
            }
        plots |= {title: _training_curves(logs, keys) for title, keys in panels.items() if logs}
    return plots


def _training_curves(logs: list[dict[str, float | None]], keys: list[str]) -> str:
    axes = _new_axes(xlabel="step")
    for key in keys:
        logged = [log for log in logs if log.get(key) is not None]
        name = key.removesuffix("/mean").rsplit("/", 1)[-1].removesuffix("_reward")
        marker = "." if len(logged) < 30 else ""
        axes.plot([log["step"] for log in logged], [log[key] for log in logged], label=name, marker=marker)
    if len(keys) > 1:
        axes.legend(fontsize=7)
    return _as_uri(axes)


def _sweep(name: str, key: str, steps: Sequence[tuple[str, Result | Slice]]) -> str:
    axes = _new_axes(xlabel=name, ylim=(0, 1))
    for score, colour in ((key, _BLUE), ("iou", _ORANGE)):
        values = [entry.scores[score] for _, entry in steps]
        if None not in values:
            bounds = [entry.intervals.get(score, (entry.scores[score],) * 2) for _, entry in steps]
            axes.plot([level for level, _ in steps], values, color=colour, marker="o", label=score)
            axes.fill_between(range(len(steps)), *zip(*bounds, strict=True), color=colour, alpha=0.15)
    axes.legend(fontsize=7)
    return _as_uri(axes)


def _roc(curves: Curves) -> str:
    axes = _unit_square("real images flagged", "forgeries flagged")
    axes.plot(*curves.roc, color=_BLUE)
    return _as_uri(axes)


def _calibration(curves: Curves) -> str:
    rows, stated, observed = curves.reliability
    axes = _unit_square("stated chance of forgery", "share that is forged")
    axes.scatter(stated, observed, s=[12 + 150 * count / max(rows) for count in rows], color=_BLUE, clip_on=False)
    return _as_uri(axes)


def _unit_square(xlabel: str, ylabel: str) -> Any:
    axes = _new_axes(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    return axes


def _new_axes(**settings: Any) -> Any:
    from matplotlib.figure import Figure

    axes = Figure((3.3, 2.8), layout="constrained").add_subplot(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _as_uri(axes: Any) -> str:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg")
    return data_uri("image/svg+xml", buffer.getvalue())
