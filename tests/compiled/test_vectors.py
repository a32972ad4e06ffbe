import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from batchwright.compiled import vectors as v
from batchwright.compiled.vectors import LANES


@njit
def move(source, at, target, to):
    v.store(target, to, v.load(source, at))


@pytest.mark.parametrize("size", [0, 1, LANES, LANES + 1, 3 * LANES])
def test_nothing_outside_an_array_is_read_or_written(size):
    for at in [*range(-LANES - 1, size + 2), -(2**63), 2**63 - 1]:
        lanes = [lane for lane in range(LANES) if 0 <= at + lane < size]
        around, read = np.arange(1, size + 201, dtype=np.int16), np.ones(LANES, np.int16)
        move(around[100:-100], at, read, 0)
        assert read.tolist() == [101 + at + it if it in lanes else 0 for it in range(LANES)]
        move(np.zeros(LANES, np.int16), 0, around[100:-100], at)
        assert np.flatnonzero(around == 0).tolist() == [100 + at + lane for lane in lanes]


def test_gather_stays_inside():
    @njit
    def pairs(array, positions, out):
        first, second = v.gather(array, v.load(positions, 0), 2)
        v.store(out, 0, first)
        v.store(out, LANES, second)

    positions, out = np.arange(-3, LANES - 3, dtype=np.int32), np.empty((2, LANES))
    pairs(np.arange(10.0), positions, out)
    first = np.where(positions < 0, 8, np.minimum(positions, 8))
    assert np.array_equal(out, [first, first + 1])
    with pytest.raises(ValueError, match="too short"):
        pairs(np.arange(1.0), positions, out)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_arithmetic_is_numpys(dtype):
    @njit
    def compute(first, second, out, floats):
        a, b = v.load(first, 0), v.load(second, 0)
        v.store(out, 0, v.where((a > b) | (a == 3), 7 - a * b, (v.minimum(a, b) >> 2) + (a << 1)))
        v.store(floats, 0, v.floor(v.convert(v.maximum(a, b), np.float32) / 3))
        return v.total(a), v.any_of(a <= b), v.any_of(a < a)

    a, b = np.random.default_rng(0).integers(-999, 999, (2, LANES)).astype(dtype)
    out, floats = np.empty_like(a), np.empty(LANES, np.float32)
    assert compute(a, b, out, floats) == (a.sum(), True, False)
    expected = np.where((a > b) | (a == 3), 7 - a * b, (np.minimum(a, b) >> 2) + (a << 1))
    assert np.array_equal(out, expected)
    assert np.array_equal(floats, np.maximum(a, b) // 3)


def test_shuffle_takes_each_lane_from_the_one_that_is_named():
    @njit
    def shuffled(array, order, out):
        v.store(out, 0, v.shuffle(v.load(array, 0), v.load(order, 0)))
        v.store(out, LANES, v.shuffle(v.load(array, 0), v.lanes() ^ 1))

    array, order = np.random.default_rng(0).integers(-99, 99, (2, LANES), np.int32)
    shuffled(array, order, out := np.empty((2, LANES), np.int32))
    assert np.array_equal(out, [array[order % LANES], array[np.arange(LANES) ^ 1]])


def test_wide_vectors_round_a_multiply_add_once_and_operators_twice():
    @njit
    def compute(array, out):
        wide = v.load_wide(array, 0)
        v.store(out, 0, v.multiply_add(wide, wide, -1))
        v.store(out, v.WIDE, wide * wide - 1)

    array = np.random.default_rng(0).uniform(1, 1.1, v.WIDE).astype(np.float32)
    out = np.empty((2, v.WIDE), np.float32)
    compute(array, out)
    assert np.array_equal(out[0], (array.astype(float) ** 2 - 1).astype(np.float32))
    assert np.array_equal(out[1], array * array - 1)
    assert not np.array_equal(*out)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda array: v.store(array, 0, v.load(array, 0) * 0.5),
        lambda array: v.store(array, 0, v.load(array, 0) + v.lanes()),
        lambda array: v.store(array, 0, v.lanes()),
        lambda array: v.store(array, 0, v.load(array, 0) + v.load_wide(array, 0)),
        lambda array: v.store(array, 0, v.load(array[::2], 0)),
    ],
)
def test_mixed_types_and_strided_arrays_are_refused(wrong):
    with pytest.raises(TypingError):
        njit(wrong)(np.zeros(LANES, np.uint8))
