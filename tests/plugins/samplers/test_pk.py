"""`pk` with `each_once`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwright import plugins


def draw(labels, seed=0, **arguments):
    return plugins.pk(labels, rng=np.random.default_rng(seed), each_once=True, **arguments)


@settings(max_examples=150)
@given(st.lists(st.integers(1, 40), min_size=4, max_size=12), st.integers(1, 4), st.integers(1, 4))
def test_each_image_comes_once_in_as_many_batches_as_can_be_filled(sizes, p, k):
    labels = np.random.default_rng(0).permutation(np.arange(-1, len(sizes)).repeat([3, *sizes]))
    epoch = draw(labels, p=p, k=k)
    for batch in labels[epoch].reshape(-1, p, k):
        assert (batch == batch[:, :1]).all()
        assert len(set(batch[:, 0]) - {-1}) == p
    assert all(n == 1 or sizes[labels[it]] < k for it, n in Counter(epoch.ravel()).items())
    left, most = sorted(max(it // k, 1) for it in sizes), 0
    while left[-p]:  # Always taking from the largest classes fills the most batches.
        left, most = sorted([*left[:-p], *(it - 1 for it in left[-p:])]), most + 1
    assert len(epoch) == len(draw(labels, 1, p=p, k=k)) == most


def test_large_classes_come_more_often_and_no_image_is_always_left_out():
    labels = np.arange(41).repeat([74, *[2] * 40])
    drawn = [draw(labels, seed, p=2, k=4) for seed in range(8)]
    assert np.bincount(labels[drawn[0].ravel()]).tolist() == [72, *[4] * 40]
    assert len(np.unique(drawn)) == len(labels)
    with pytest.raises(ValueError, match="Remove `n_batches`"):
        draw(labels, p=2, k=4, n_batches=3)
