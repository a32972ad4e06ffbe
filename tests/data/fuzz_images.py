"""Call `Images` with hostile arguments, on memory that lies between pages that cannot be read.

A stray access ends the process, so test_images.py runs this as a script.
"""

import ctypes
import mmap
import pickle

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import batchwright as bw
from batchwright import memory

memory.total_memory = lambda: 1 << 22
REFUSALS = (ValueError, TypeError, IndexError, OverflowError, bw.BatchwrightError)
PAGE, LEVEL, PAGES = mmap.PAGESIZE, 7, 320


def fenced():
    block = np.frombuffer(mmap.mmap(-1, (PAGES + 2) * PAGE), np.uint8)
    for at in (0, (PAGES + 1) * PAGE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + at), PAGE, 0) == 0
    return block[PAGE:-PAGE]


SOURCE, TARGET = fenced(), fenced()

small = st.integers(1, 40)
extremes = [0, -1, 2**24, -(2**24), 2**31, 2**32, 2**62, 2**63 - 1, -(2**63), 2**64, 1.5, None]
number = st.one_of(small, small, small, st.integers(-40, 40), st.sampled_from(extremes))
numbers = st.one_of(small, number, st.lists(number, max_size=4).map(np.array))
side = small | st.integers(60, 140)  # Scaling reads a large image in place, and copies a small one.
shape = st.tuples(side, side, st.integers(1, 5))
any_shape = st.one_of(shape, shape, st.lists(number, max_size=4))
rows = st.lists(st.one_of(st.integers(0, 2), number), max_size=4)
spoil = st.sampled_from(
    [lambda it: it] * 12
    + [
        lambda it: it[::-1],
        lambda it: it[::2],
        lambda it: it[:-1],
        lambda it: it.T,
        lambda it: it.view(np.int8),
        lambda it: np.broadcast_to(it[-1:], it.shape),
    ]
)


@st.composite
def makers(draw):
    """Images that touch the start or the end of the readable memory."""
    form, change, chosen = draw(shape), draw(spoil), np.array(draw(rows))
    dtype = np.dtype(draw(st.sampled_from(["u1", "u1", "u2", "f4"])))
    size = int(np.prod(form)) * dtype.itemsize
    part = SOURCE[: 3 * size] if draw(st.booleans()) else SOURCE[-3 * size :]
    stack = change(part.view(dtype).reshape(3, *form))
    offsets = draw(
        st.sampled_from(
            [
                np.arange(3) * size,
                np.arange(3) * size + dtype.itemsize,
                chosen * 4 if dtype != "u1" and chosen.dtype != object else chosen,
            ]
        )
    )
    shapes = draw(st.one_of(st.just(form), any_shape, st.lists(any_shape, max_size=3)))
    makers = [
        lambda: bw.Images.of(stack),
        lambda: bw.Images.of([stack[0], stack[-1][1:]]),
        lambda: bw.Images.rows_of(stack, chosen),
        lambda: bw.Images.within(change(part), offsets, shapes, dtype),
    ]
    return dtype, draw(st.sampled_from(makers))


def method(name, *arguments):
    return st.tuples(*arguments).map(lambda given: lambda it: getattr(it, name)(*given))


filters = st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos", "other"])
box = st.builds(bw.Box, *[st.one_of(*[st.integers(0, 8)] * 5, numbers)] * 4)
steps = st.one_of(
    method("crop", numbers, numbers, numbers, numbers, st.sampled_from([LEVEL, LEVEL, 256])),
    method("resize", numbers, numbers, filters),
    method("resize", side, side, filters),
    method("mirror", numbers),
    method("turn", numbers),
    method("take", st.one_of(rows, numbers, st.slices(3), st.just([[0]]))),
    method("to_float"),
    method("normalize", *[st.lists(st.just(1), max_size=4)] * 2),
    method("settled"),
    rows.map(lambda chosen: lambda it: it.replaced(chosen, it[: len(chosen)].turn(1))),
    st.tuples(box, st.sampled_from([0, [1, 2, 3]]), st.none() | numbers).map(
        lambda given: lambda it: bw.erase(it.to_float(), *given[:2], seeds=given[2])
    ),
    st.just(lambda it: bw.Images.join([it, it.mirror()])),
    st.just(lambda it: pickle.loads(pickle.dumps(it))),
)
allocators = spoil.map(lambda change: lambda size: change(TARGET[max(len(TARGET) - size, 0) :]))


@settings(max_examples=1200, derandomize=True, deadline=None, database=None,
          suppress_health_check=list(HealthCheck))  # fmt: skip
@given(
    makers(),
    st.lists(steps, max_size=5),
    allocators,
    number,
    st.lists(number, max_size=2),
    rows,
    st.none() | box,
)
def fuzz(maker, steps, allocate, stop, group, partners, box):
    dtype, make = maker
    SOURCE.view(dtype)[:] = LEVEL
    if (images := attempt(make)) is None:
        return
    for step in steps:
        images = result if isinstance(result := attempt(step, images), bw.Images) else images
    attempt(lambda: images.stacker(allocate, tuple(group))(0, stop))
    attempt(lambda: images.stacker(allocate)(0, len(images)))
    floats = images if images.is_float else images.to_float()
    for chosen in (partners, np.arange(len(images))[::-1]):
        attempt(lambda chosen: bw.mix(floats, chosen, 0.5, box).array(allocate), chosen)
    attempt(images.level_table)
    attempt(images.arrays)
    for packed in (attempt(images.packed), attempt(images.packed, allocate)):
        if packed is not None:
            fuzz.rendered += 1
            assert (packed[0].view(dtype) == LEVEL).all()  # Any other level came from other memory.
    assert (SOURCE.view(dtype) == LEVEL).all()


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except REFUSALS:
        return None


if __name__ == "__main__":
    fuzz.rendered = 0
    fuzz()
    print(fuzz.rendered)
