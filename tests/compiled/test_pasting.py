import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import noise

import batchwright as bw
from batchwright import compiled

sides = st.integers(1, 70)


@given(
    st.lists(
        st.tuples(sides, sides, st.integers(0, 2), st.integers(0, 9), st.integers(0, 9)),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([1, 3, 5]),
    st.sampled_from([np.uint8, np.uint16, np.float32]),
    st.booleans(),
    st.integers(-3, 3),
)
def test_it_equals_drawing_each_image_and_copying_it(tiles, channels, dtype, mirror, offset):
    heights, widths, *_ = (tiles := np.array(tiles)).T
    images = bw.Images.of(
        [noise(20, 31, channels, seed=at).astype(dtype) for at in range(len(tiles))]
    )
    images = images.resize(heights, widths).crop(offset, -offset, heights, widths, 9).mirror(mirror)
    expected = np.full((3, 79, 79, channels), 114, dtype)
    for pixels, (height, width, frame, top, left) in zip(images.arrays(), tiles, strict=True):
        expected[frame, top : top + height, left : left + width] = pixels
    assert np.array_equal(compiled.paste(images, tiles[:, 2:], (3, 79, 79), 114).array(), expected)


@pytest.mark.parametrize(
    "place", [[1, 0, 0], [0, 3, 0], [0, 0, 2], [0, -1, 0], [0, 0], [0, 0.5, 0]]
)
def test_a_place_outside_is_refused(place):
    with pytest.raises(ValueError, match="place"):
        compiled.paste(bw.Images.of([noise(4, 5)]), [place], (1, 6, 6), 0)


def test_images_of_several_kinds_are_refused():
    with pytest.raises(ValueError, match="one number of channels"):
        compiled.paste(bw.Images.of([noise(2, 2), noise(2, 2, 1)]), [[0, 0, 0]] * 2, (1, 6, 6), 0)
