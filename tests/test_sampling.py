import itertools
import random

import pytest

import trtlab
from trtlab.space.sampling import sample


def pairs(points):
    return {(a, b, point[a], point[b]) for point in points for a, b in itertools.combinations(range(len(point)), 2)}


@pytest.mark.parametrize("seed", range(8))
def test_every_valid_pair_is_covered_first(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(2, 4) for _ in range(6)]

    def is_valid(point):
        return point[0] != point[1] and (point[2] or not point[3])

    points = list(sample(sizes, 36, seed, is_valid))
    assert len(set(points)) == 36
    assert all(map(is_valid, points))
    assert pairs(points) == pairs(filter(is_valid, itertools.product(*map(range, sizes))))


def test_the_seed_decides():
    first, same, other = (list(sample([5] * 5, 40, seed, lambda _: True)) for seed in (1, 1, 2))
    assert first == same != other


def test_a_huge_grid_is_never_listed():
    assert len(set(sample([1000] * 8, 50, 0, lambda _: True))) == 50


def test_a_grid_with_no_valid_case_shows_why():
    frame = trtlab.scan("softmax", {"axis": range(5, 50)}, sample=3).frame
    assert list(frame.status) == ["invalid"] * 3


def test_too_many_cases_are_refused():
    with pytest.raises(trtlab.UsageError, match="limit is 1,000,000"):
        trtlab.scan("scale", {"data_seed": range(2000), "bias": range(2000)})


def test_keywords_pin_the_default_grid_and_a_grid_replaces_it():
    assert len(trtlab.scan("dropout", input_shape=(3,), depth="convert")) == 10
    assert len(trtlab.scan("dropout", {"dropout_prob": [0.1, 0.2], "input_shape": (3, 4)}, depth="convert")) == 2


@pytest.mark.parametrize("sizes", [[1000] * 3, [400, 400], [7] * 9])
def test_the_search_for_a_valid_case_is_bounded(sizes):
    checked = []
    assert len(list(sample(sizes, 5, 0, checked.append))) == 5
    assert len(checked) < 26_000
