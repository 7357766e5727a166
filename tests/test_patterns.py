import numpy as np
import pytest

import trtlab
from trtlab.judge.patterns import symptom_of


def with_a_wrong_rim(values):
    values = values.copy()
    values[..., -1] *= np.linspace(2, 3, values.shape[-2])
    return values


def with_a_nan(values):
    return np.where(values > 1, np.nan, values)


def shuffled(values):
    return np.random.default_rng(1).permutation(values.ravel()).reshape(values.shape)


FAULTS = [
    (lambda values: values * 4, "scaled", "4.0 times too large"),
    (lambda values: values / 1.001, "scaled", "1.001 times too small"),
    (lambda values: -values, "scaled", "negated"),
    (lambda values: values + 0.5, "offset", "too high by 0.5"),
    (lambda values: np.roll(values, 1, axis=3), "shifted", "shifted by 1 along axis 3"),
    (lambda values: np.flip(values, 2), "reversed", "reversed along axis 2"),
    (lambda values: values.swapaxes(2, 3), "transposed", "axes 2 and 3 swapped"),
    (shuffled, "permuted", "another order"),
    (with_a_wrong_rim, "edges", "borders of axis 3"),
    (with_a_nan, "non_finite", "NaN"),
    (np.tanh, "other", ""),
]


@pytest.mark.parametrize(("fault", "pattern", "words"), FAULTS)
def test_a_mismatch_says_what_is_wrong_with_the_values(fault, pattern, words):
    given = np.random.default_rng(0).normal(size=(1, 2, 6, 6)).astype(np.float32)
    wrong = fault(given).astype(np.float32)
    result = trtlab.check("Identity", tensors={"input": wrong}, expected=[given], depth="convert")
    assert (result.status, result.pattern) == ("mismatch", pattern)
    assert words in result.message


def test_a_pass_has_no_pattern():
    assert trtlab.check("Relu", depth="convert").pattern is None


def test_any_pair_of_tensors_gets_a_pattern():
    rng = np.random.default_rng(0)
    odd = np.array([0, 1, -1, np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, 1e-200, 0.5])
    for _ in range(1500):
        shape = tuple(rng.integers(1, 4, rng.integers(0, 5)))
        pool = rng.choice(odd, rng.integers(1, 4))
        expected, actual = (np.asarray(rng.choice(rng.permutation([*pool, rng.choice(odd)])[:2], shape)) for _ in "ab")
        is_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        if not is_same.all():
            ratios = np.where(is_same, 0, rng.choice([2, 1e9, np.inf]))
            assert symptom_of(expected, actual, ratios, is_rounding=False).pattern
