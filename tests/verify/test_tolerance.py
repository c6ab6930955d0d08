import numpy as np

from optiml.verify.tolerance import derived

EPSILON = 2.0**-23
RANDOM = np.random.default_rng(0)
VALUES = RANDOM.standard_normal(5000)


def test_rounding_passes_and_half_precision_does_not():
    tolerance = derived("float32", "same", VALUES, EPSILON * np.abs(VALUES))
    assert 8 * EPSILON < tolerance.at(1.0, 0) < 2.0**-11 / 20


def test_small_elements_are_not_excused_by_large_ones():
    values = np.exp(8 * VALUES)
    tolerance = derived("float32", "same", values, EPSILON * values)
    assert tolerance.at(1.0, 0) < 0.01 < EPSILON * values.max()


def test_a_masks_sentinel_does_not_widen_the_others():
    masked = np.where(RANDOM.random(5000) < 0.8, -1e9 + 64 * VALUES, VALUES)
    assert derived("float32", "same", masked, EPSILON * np.abs(masked)).at(1.0, 0) < 1e-4


def test_a_comparison_that_flips_excuses_its_own_element_only():
    noise = EPSILON * np.abs(VALUES)
    noise[:3] = 1.0
    tolerance = derived("float32", "same", VALUES, noise)
    assert tolerance.at(1.0, 0) < 1e-4 < 1 < tolerance.at(1.0, 1.0)


def test_a_noisy_original_widens_the_tolerance():
    assert derived("float32", "same", VALUES, 1e-3 * RANDOM.random(5000)).at(0.001, 0) > 1e-3


def test_integers_are_exact():
    assert derived("int32", "same", np.arange(100.0) * 1e6, np.zeros(100)).at(5e7, 0) == 0
