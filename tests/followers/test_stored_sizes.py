import numpy as np
import pytest

import batchwright as bw
from batchwright import registry


def sized(size, transforms):
    columns = {"image": np.zeros((2, 6, 8, 3), np.uint8), "size": [size] * 2}
    table = bw.Table(columns, followers={"size": bw.ImageSize()})
    return registry.build({"transforms": transforms}, dataset=table).batch(0)


@pytest.mark.parametrize("size", [[6, 8], [0, 0]])
def test_a_stated_size_is_never_moved(size):
    assert sized(size, [{"type": "random_crop", "size": 4}])["size"].tolist() == [size]


@pytest.mark.parametrize("transforms", [[], ["random_flip"]])
def test_an_image_of_another_size_is_refused(transforms):
    with pytest.raises(bw.BatchwrightError, match=r"6 high and 8 wide, but .* made for 8 x 6"):
        sized([8, 6], transforms)
