import pytest
import torch

from sofake.models.head.modeling import smooth_heat


def test_heat_spreads_over_a_thing_and_not_beyond_it():
    thing = torch.zeros(1, 6, 6, dtype=torch.bool)
    thing[:, 1:4, 1:4] = True
    tokens = torch.stack([thing, ~thing], dim=-1).float()
    heat = torch.where(thing, 3.0, -3.0)
    heat[0, 1, 1] = -3  # missed
    heat[0, 5, 5] = 3  # a stray
    assert torch.equal(smooth_heat(heat, tokens, 0.75) > 0, thing)


@pytest.mark.parametrize("side", [1, 2, 7])
@pytest.mark.parametrize("seed", range(4))
def test_smoothing_stays_in_range_and_owes_nothing_to_the_rest_of_the_batch(seed, side):
    generator = torch.Generator().manual_seed(seed)
    heat = torch.randn(3, side, side, generator=generator)
    tokens = torch.randn(3, side, side, 5, generator=generator)
    tokens[0] = 1  # a blank image
    smoothed = smooth_heat(heat, tokens, 0.75)
    assert (smoothed.amax((1, 2)) <= heat.amax((1, 2)) + 1e-5).all()
    assert (smoothed.amin((1, 2)) >= heat.amin((1, 2)) - 1e-5).all()
    torch.testing.assert_close(smoothed[1:2], smooth_heat(heat[1:2], tokens[1:2], 0.75))
    assert torch.equal(smooth_heat(heat, tokens, 0), heat)
