import os
import threading
from contextlib import closing
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

from batchwright import registry
from batchwright.pipelines.ops.runs import in_runs
from batchwright.pipelines.system.threads import Threads

ROW_BYTES = 1 << 17


class Renderer:
    """Row `n` is full of the number `n`."""

    def __init__(self, broken=-1):
        self.calls, self.broken = [], broken

    def __call__(self, start, stop):
        self.calls.append((stop - start, threading.current_thread().name))
        if start <= self.broken < stop:
            raise OSError(f"row {self.broken}")
        return np.broadcast_to(np.arange(start, stop)[:, None], (stop - start, ROW_BYTES // 8))


def steps_of(sizes):
    return list(pairwise(accumulate(sizes, initial=0)))


even = st.tuples(st.integers(1, 40), st.integers(1, 30), st.integers(0, 9))


@given(st.lists(st.integers(0, 30)) | even.map(lambda it: [it[0]] * it[1] + [it[2]]), st.booleans())
def test_each_step_gets_its_own_rows(sizes, has_spare):
    with closing(Threads(1)) as spare:
        cut = in_runs(Renderer(), sum(sizes), spare if has_spare else None)
        for start, stop in steps_of(sizes):
            assert cut(start, stop)[:, 0].tolist() == list(range(start, stop))


@pytest.mark.parametrize("size", [2, 50])
def test_even_steps_are_rendered_once_and_half_of_them_aside(size):
    render, count = Renderer(), 200 * size
    with closing(Threads(1)) as spare:
        cut = in_runs(render, count, spare)
        for step in steps_of([size] * 200):
            cut(*step)
    assert sum(rows for rows, _ in render.calls) == count
    aside = sum(rows for rows, thread in render.calls if thread == "batchwright")
    assert 0.4 < aside / count <= 0.5


def test_the_spare_threads_error_comes_at_its_own_step():
    with closing(Threads(1)) as spare:
        cut = in_runs(Renderer(broken=100), 200, spare)
        assert [cut(0, 50)[0, 0], cut(50, 100)[0, 0]] == [0, 50]
        with pytest.raises(OSError, match="row 100"):
            cut(100, 150)


def small_images(workers):
    images = np.random.default_rng(0).integers(256, size=(3000, 32, 32, 3), dtype=np.uint8)
    return registry.build(
        {
            "dataset": {"type": "arrays", "tensors": {"image": images}},
            "transforms": [{"type": "random_crop", "size": 32, "padding": 4}, "to_tensor"],
            "sampler": "random",
            "batch_size": 140,
            "loader": {"workers": workers},
        }
    )


def our_threads():
    return {it for it in threading.enumerate() if it.name == "batchwright"}


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs a second core")
def test_a_pass_with_a_spare_thread_gives_the_same_batches_also_in_a_fork():
    others, batches = our_threads(), iter(small_images("auto"))
    expected, first = list(small_images(0)), [next(batches), next(batches)]
    assert len(our_threads() - others) == 1
    if not (child := os.fork()):  # It compares with NumPy, as torch's threads do not survive this.
        try:
            pairs = zip(batches, expected[2:], strict=True)
            os._exit(sum(not np.array_equal(one["image"], other["image"]) for one, other in pairs))
        finally:
            os._exit(255)
    assert_same(first + list(batches), expected)
    assert os.waitpid(child, 0)[1] == 0
    assert not our_threads() - others
