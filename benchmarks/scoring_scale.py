"""Scoring 100,000 predictions and a million, with intervals, slices and baselines: the ratio of their CPU times.

The data is shaped like GenImage: eight generators, each with as many real images, and every row a group of its own,
which is the most work for the bootstrap. The clock runs from a detector's bare probability to the finished result, as
`sofake eval` and `sofake score` compute it. No image is decoded and no file is read or written.
"""

import argparse
import time

import numpy as np
from measure import isolated

from sofake.benchmark.outcomes import CleanOutcome, VerdictLine
from sofake.benchmark.results import compile_result
from sofake.metrics.comparison import compare
from sofake.storage.results import EvalProtocol, ScoredModel, ScoredSplit

GENERATORS, SOURCES, CATEGORIES = 8, 3, 10


def outcomes(count):
    rng = np.random.default_rng(0)
    fakes, subsets = np.arange(count) % 2 == 1, rng.integers(GENERATORS, size=count)
    chances = 1 / (1 + np.exp(1 - rng.normal(fakes * (1 + subsets / 3))))
    widths = rng.choice([256, 512, 1024], count)
    for row, (fake, subset, chance, width) in enumerate(zip(fakes, subsets, chances, widths, strict=True)):
        name, generator = f"{row:07}", f"generator {subset}"
        comparison = compare(float(chance), "fake" if fake else "real")
        yield CleanOutcome(
            id=name,
            group=name,
            comparison=comparison,
            failure=None,
            prediction=VerdictLine(id=name, label=comparison.predicted.label, mask=None),
            note=None,
            subset=generator,
            slices={
                "generator": generator if fake else None,
                "source": f"source {row % SOURCES}",
                "category": f"category {row // 2 % CATEGORIES}",
            },
            explained_by=None,
            headers=[0, 0, width, width, 1, 0, 0, 0, row % 7],
            hash=f"{row:x}",
        )


def cpu_seconds(count):
    import sklearn.ensemble  # noqa: F401 (importing takes the same time at any size, and would flatter the ratio)

    model = ScoredModel(name="simulated", revision=None, options={})
    split = ScoredSplit(name="simulated", config=None, split="test", origin=None)
    start = time.process_time()
    result, _ = compile_result(outcomes(count), model, split, EvalProtocol(per_class=None), robustness={})
    seconds = time.process_time() - start
    slices = [entry for entries in result.slices.values() for entry in entries.values()]
    assert len(result.replicates["auroc"]) == 1000
    assert len(slices) == GENERATORS + SOURCES + CATEGORIES
    assert all("auroc" in entry.intervals for entry in slices)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size; the smaller is a tenth of it")
    rows, times = parser.parse_args().rows, []
    for count in (rows // 10, rows):
        seconds, peak = isolated(cpu_seconds, count)
        print(f"{count:,} predictions: {seconds:.1f} s of CPU time, peak {peak:.0f} MB", flush=True)
        times.append(seconds)
    print(f"ratio {times[1] / times[0]:.1f}")


if __name__ == "__main__":
    main()
