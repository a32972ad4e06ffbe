import numpy as np
import pytest
from PIL import Image

import batchwright as bw
from batchwright import registry

PALETTE = [[128, 0, 0], [0, 0, 0], [0, 0, 128], [255, 255, 255]]
CLASSES = np.random.default_rng(0).integers(4, size=(9, 7))


def load(path, **arguments):
    stage = {"type": "load_images", "mode": "index", **arguments}
    batch = registry.build({"transforms": [stage]}, dataset=[{"path": str(path)}]).batch(0)
    return batch["image"][0, ..., 0].numpy()


def drawn(folder, mode="RGB"):
    picture = Image.fromarray(np.array(PALETTE, np.uint8)[CLASSES])
    picture.convert(mode, palette=Image.Palette.ADAPTIVE).save(folder / "mask.png")
    return folder / "mask.png"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_each_colour_becomes_its_place_in_the_palette(tmp_path, mode):
    assert np.array_equal(load(drawn(tmp_path, mode), palette=PALETTE), CLASSES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"palette": PALETTE[:3]}, r"mask\.png: the colour \[255, 255, 255\], at x \d and y \d"),
        ({"palette": PALETTE[1:]}, r"mask\.png: the colour \[128, 0, 0\]"),
        ({}, r"mask\.png.*List its colours as `palette`"),
        ({"palette": PALETTE * 2}, "each colour once"),
        ({"palette": PALETTE, "mode": "RGB"}, "needs `mode: index`"),
    ],
)
def test_a_palette_that_does_not_fit_is_refused(tmp_path, arguments, message):
    with pytest.raises(bw.BatchwrightError, match=message):
        load(drawn(tmp_path), **arguments)
