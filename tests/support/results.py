"""Results for made-up answers, with no image behind them."""

from sofake.benchmark.outcomes import CleanOutcome, VerdictLine
from sofake.benchmark.results import compile_result
from sofake.metrics.comparison import compare
from sofake.storage.results import EvalProtocol, ScoredModel, ScoredSplit


def result_of(name, predictions, references, *, groups=None, generators=None, sources=None, robustness=None):
    """Each row is a group of its own, unless `groups` says otherwise."""
    outcomes = [
        CleanOutcome(
            id=str(row),
            group=str(groups[row] if groups else row),
            comparison=compare(prediction, reference),
            failure=None,
            prediction=VerdictLine(id=str(row), label=None, mask=None),
            note=None,
            slices={"generator": generators and generators[row], "source": sources and sources[row]},
            explained_by=None,
            headers=[0],
            hash=f"{row:x}",
        )
        for row, (prediction, reference) in enumerate(zip(predictions, references, strict=True))
    ]
    model = ScoredModel(name=name, revision=None, options={})
    split = ScoredSplit(name="made-up", config=None, split="test", origin=None)
    return compile_result(outcomes, model, split, EvalProtocol(per_class=None), robustness=robustness or {})[0]
