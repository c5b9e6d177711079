"""How often the leaderboard's test calls two simulated detectors different, at p of 0.05 or less.

Each group has two real and two fake images. An image is as hard for one detector as for the other, and each detector
has its own luck with each group, so that a group's rows succeed and fail together.
"""

import argparse

import numpy as np

from sofake.metrics.comparison import compare
from sofake.metrics.significance import block_tallies, swap_test
from sofake.metrics.table import CODES, tabulate

KEYS = ("binary_balanced_accuracy", "auroc")
GROUP = tabulate(map(compare, [0.5] * 4, ["real", "fake"] * 2))


def p_values(rng, groups, skills):
    table, group_of = np.tile(GROUP, groups), np.repeat(np.arange(groups), len(GROUP))
    fake, ease, tallies = table["true"] != CODES.index("real"), rng.normal(size=len(table)), []
    for skill in skills:
        margin = skill + ease + rng.normal(size=groups)[group_of] + rng.normal(size=len(table))
        table["forged"] = 1 / (1 + np.exp(np.where(fake, -margin, margin)))
        table["predicted"] = np.where(table["forged"] > 0.5, CODES.index("fake"), CODES.index("real"))
        tallies.append(block_tallies(table, group_of))
    return [swap_test(*tallies, key) for key in KEYS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    cases = [("equal", groups, (0.7, 0.7)) for groups in (2, 5, 50)] + [("unequal", 50, (1.5, 0.7))]
    for name, groups, skills in cases:
        shares = np.mean([np.less_equal(p_values(rng, groups, skills), 0.05) for _ in range(trials)], axis=0)
        found = ", ".join(f"{share:.1%} by {key}" for key, share in zip(KEYS, shares, strict=True))
        print(f"{name} detectors, {groups} groups: different in {found}", flush=True)


if __name__ == "__main__":
    main()
