import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import formulas
import softpg as pg


class Rigged(np.random.Generator):
    def __init__(self, numbers):
        super().__init__(np.random.PCG64())
        self.numbers = np.asarray(numbers, float)

    def random(self, size):
        return np.broadcast_to(self.numbers, size)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 3, 17, 60, 1001, 70_000])
def test_each_number_picks_the_action_whose_interval_holds_it(rng, dtype, width):
    logits = rng.normal(size=width).astype(dtype)
    mask = (rng.random(width) < 0.7) | (logits == logits.max())
    probs = formulas.probs(logits, mask, 1.5)
    actions = rng.choice(width, 50, p=probs)
    middles = (probs.cumsum() - probs / 2)[actions]
    drawn = pg.sample(np.tile(logits, (50, 1)), Rigged(middles), mask=mask, temperature=1.5)
    assert_array_equal(drawn, actions, strict=True)


def test_frequencies(rng):
    logits = np.array([0.5, -1, 2, 0])
    counts = np.bincount(pg.sample(np.broadcast_to(logits, (200_000, 4)), rng))
    assert stats.chisquare(counts, 200_000 * formulas.probs(logits)).pvalue > 0.001


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 20, 100, 5000])
@pytest.mark.parametrize("number", [0.0, 5e-324, 0.5, 1 - 2**-25, 1 - 2**-53])
def test_an_action_of_probability_zero_is_never_drawn(rng, dtype, width, number):
    logits = rng.normal(size=(101, width)).astype(dtype)
    logits[:, 0], logits[:, width - width // 3 :] = -np.inf, -1e30
    drawn = pg.sample(logits, Rigged(number))
    assert drawn.min() > 0
    assert drawn.max() < width - width // 3


def test_a_mask_beats_any_logit(rng):
    assert not pg.sample(np.tile([-1e9, 0], (1000, 1)), rng, mask=[True, False]).any()


def test_a_seed_repeats_and_a_generator_moves_on(rng):
    logits = np.zeros((4, 25, 5))
    assert pg.sample(logits, 7).shape == (4, 25)
    assert_array_equal(pg.sample(logits, 7), pg.sample(logits, 7))
    assert (pg.sample(logits, rng) != pg.sample(logits, rng)).any()
    with pytest.raises(TypeError, match="rng"):
        pg.sample(logits, None)


@pytest.mark.parametrize("width", [3, 100, 5000])
@pytest.mark.parametrize(
    ("place", "value"), [(0, np.nan), (-1, np.nan), (1, np.inf), (slice(None), -np.inf)]
)
def test_a_row_with_no_distribution_is_named(width, place, value):
    logits = np.zeros((20, width))
    logits[13, place] = value
    with pytest.raises(ValueError, match="row 13"):
        pg.sample(logits, 0)
