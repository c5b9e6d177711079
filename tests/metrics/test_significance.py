import itertools

import numpy as np
import pytest

from sofake.metrics.bootstrap import score_replicates
from sofake.metrics.comparison import compare
from sofake.metrics.scores import summarise
from sofake.metrics.significance import block_tallies, swap_test, swap_test_bound
from sofake.metrics.table import CODES, tabulate

TRIALS = 200
ROWS_A_GROUP = 4


def table_of(predictions, references):
    return tabulate(map(compare, predictions, references), css_model=None)


def p_value(ours, theirs, groups, key):
    return swap_test(block_tallies(ours, groups), block_tallies(theirs, groups), key)


def simulated(rng, groups, skills):
    """Detectors of these skills, on images that are hard for both, and with good and bad luck by the group."""
    group_of = np.repeat(np.arange(groups), ROWS_A_GROUP)
    fake = np.arange(len(group_of)) % 2 == 1
    blank = np.tile(table_of([0.5, 0.5], ["real", "fake"]), len(group_of) // 2)
    ease, tables = rng.normal(size=len(fake)), []
    for skill in skills:
        margin = skill + ease + rng.normal(size=groups)[group_of] + rng.normal(size=len(fake))
        table = blank.copy()
        table["forged"] = 1 / (1 + np.exp(np.where(fake, -margin, margin)))
        table["predicted"] = np.where(table["forged"] > 0.5, CODES.index("fake"), CODES.index("real"))
        tables.append(table)
    return *tables, group_of


@pytest.mark.parametrize("key", ["binary_balanced_accuracy", "auroc"])
@pytest.mark.parametrize("groups", [2, 5, 50])
def test_equal_detectors_are_called_different_at_most_one_time_in_twenty(groups, key):
    rng = np.random.default_rng(groups)
    different = np.mean([p_value(*simulated(rng, groups, (0.7, 0.7)), key) <= 0.05 for _ in range(TRIALS)])
    sampling_error = 2 * np.sqrt(0.05 * 0.95 / TRIALS)
    assert different <= (0.05 + sampling_error if groups == 50 else 0)


@pytest.mark.parametrize("key", ["binary_balanced_accuracy", "auroc", "ece"])
@pytest.mark.parametrize("groups", [100, 600])
def test_a_real_lead_is_found(groups, key):
    assert p_value(*simulated(np.random.default_rng(0), groups, (2.5, 0)), key) < 0.01


def test_a_lead_of_two_images_in_two_groups_is_a_coin_toss():
    truth = ["real", "tampered"] * 2
    ours, theirs = table_of(truth, truth), table_of(["real"] * 4, truth)
    assert p_value(ours, theirs, np.array([0, 0, 1, 1]), "balanced_accuracy") == 0.5


def test_two_fakes_among_many_real_images_cannot_settle_an_auroc():
    truth = ["fake"] * 2 + ["real"] * 48
    ours, theirs = (table_of([chance] * 2 + [0.5] * 48, truth) for chance in (0.9, 0.1))
    assert p_value(ours, theirs, np.arange(50), "auroc") >= 0.45


@pytest.mark.parametrize("key", ["accuracy", "balanced_accuracy", "f1_macro", "ece"])
def test_the_p_value_is_that_of_really_swapping_the_answers(key):
    rng, groups = np.random.default_rng(1), np.arange(18) % 6
    truth = np.arange(18) // 6
    ours, theirs = (
        table_of([{"label": int(label), "scores": {"real": rng.random()}} for label in labels], truth)
        for labels in (np.where(rng.random(18) < 0.8, truth, 0), rng.integers(0, 3, 18))
    )
    gaps = []
    for swap in itertools.product([False, True], repeat=6):
        swapped = np.array(swap)[groups]
        first, second = np.where(swapped, theirs, ours), np.where(swapped, ours, theirs)
        gaps.append(abs(summarise(first)[key] - summarise(second)[key]))
    assert p_value(ours, theirs, groups, key) == np.mean(np.array(gaps) >= gaps[0] - 1e-9)


@pytest.mark.parametrize("groups", [2, 5, 12, 50])
def test_the_bound_from_replicates_is_no_bolder_than_the_exact_test(groups):
    rng, key = np.random.default_rng(groups), "binary_accuracy"
    for _ in range(10):
        ours, theirs, group_of = simulated(rng, groups, (1.5, 0.5))
        gaps = np.subtract(*(score_replicates(table, group_of, 300)[key] for table in (ours, theirs)))
        gap = summarise(ours)[key] - summarise(theirs)[key]
        assert swap_test_bound(gap, gaps, groups) >= p_value(ours, theirs, group_of, key) - 1e-3
