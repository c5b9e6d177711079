"""The report's plots, each as a data URI."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sofake.benchmark.baselines import headline
from sofake.core.text import data_uri
from sofake.storage.models import History
from sofake.storage.results import Result, Slice

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9730d", "#999999"


def result_plots(result: Result) -> dict[str, str]:
    plots = {}
    if curves := result.curves:
        rows, stated, observed = curves.reliability

        def roc(axes: Any) -> None:
            axes.plot(*curves.roc, color=_BLUE)
            _diagonal(axes, "real images flagged", "forgeries flagged")

        def calibration(axes: Any) -> None:
            axes.scatter(
                stated, observed, s=[12 + 150 * count / max(rows) for count in rows], color=_BLUE, clip_on=False
            )
            _diagonal(axes, "stated chance of forgery", "share that is forged")

        plots = {"ROC": _plot(roc), "Calibration": _plot(calibration)}
    sweeps = defaultdict(list)
    for condition, entry in result.robustness.items():
        if ":" in condition:
            sweeps[condition.split(":")[0]].append((condition.split(":")[1], entry))
    key = headline(result.scores)
    return plots | {
        f"Robustness: {name}": _sweep(name, key, [("clean", result), *steps]) for name, steps in sweeps.items()
    }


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
        plots |= {title: _curves(logs, keys) for title, keys in panels.items() if logs}
    return plots


def _curves(logs: list[dict[str, float | None]], keys: list[str]) -> str:
    def draw(axes: Any) -> None:
        for key in keys:
            points = [(log["step"], log[key]) for log in logs if log.get(key) is not None]
            name = key.removesuffix("/mean").rsplit("/", 1)[-1].removesuffix("_reward")
            axes.plot(
                [x for x, _ in points], [y for _, y in points], label=name, marker="." if len(points) < 30 else ""
            )
        axes.set_xlabel("step")
        if len(keys) > 1:
            axes.legend(fontsize=7)

    return _plot(draw)


def _sweep(name: str, key: str, steps: Sequence[tuple[str, Result | Slice]]) -> str:
    def draw(axes: Any) -> None:
        for score, colour in ((key, _BLUE), ("iou", _ORANGE)):
            values = [entry.scores[score] for _, entry in steps]
            if None not in values:
                bounds = [entry.intervals.get(score, (entry.scores[score],) * 2) for _, entry in steps]
                axes.plot([level for level, _ in steps], values, color=colour, marker="o", label=score)
                axes.fill_between(range(len(steps)), *zip(*bounds, strict=True), color=colour, alpha=0.15)
        axes.set(xlabel=name, ylim=(0, 1))
        axes.legend(fontsize=7)

    return _plot(draw)


def _diagonal(axes: Any, x: str, y: str) -> None:
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _plot(draw: Callable[[Any], None]) -> str:
    from matplotlib.figure import Figure

    figure = Figure((3.3, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return data_uri("image/svg+xml", buffer.getvalue())
