"""`map_label` on the pixels of a mask."""

import numpy as np
import pytest
from PIL import Image
from support import refused

import batchwright as bw
from batchwright import registry

PAD = {"type": "pad", "padding": 1}


def recode(mapping, **more):
    return {"type": "map_label", "field": "mask", "mapping": mapping, **more}


def masked(values, dtype=np.uint8):
    return [{"image": np.zeros((1, len(values), 3), "u1"), "mask": np.array([values], dtype)}]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("default", [7, -100])
def test_values_are_mapped_and_the_padding_is_not(dtype, default):
    stages = [recode({0: 0, 255: 1}, default=default), PAD, "to_tensor"]
    spec = {"masks": {"mask": {"fill": 255}}, "transforms": stages}
    mask = registry.build(spec, dataset=masked([255, 0, 9], dtype)).batch(0)["mask"]
    assert mask[0, 1].tolist() == [255, 1, 0, default, 255]


def test_mapping_after_a_move_is_refused():
    spec = {"masks": ["mask"], "transforms": [PAD, recode({0: 0, 255: 1})]}
    refused(spec, "transforms[1]", "`fill`", "before pad", dataset=masked([0, 255]))


def test_a_mask_in_colours_is_told_of_palette():
    spec = {"transforms": [recode({0: 0})]}
    refused(spec, "3 channels", "`palette`", dataset=masked([[0, 0, 0], [1, 1, 1]]))


def test_an_unlisted_value_names_its_file(tmp_path):
    for n in range(30):
        Image.new("RGB", (4, 4)).save(tmp_path / f"{n:03}_image.png")
        Image.new("L", (4, 4), 128 if n == 17 else 255).save(tmp_path / f"{n:03}_mask.png")
    patterns = {"image_pattern": "*_image.png", "mask_pattern": "*_mask.png"}
    load = {"type": "load_images", "source": "mask_path", "field": "mask", "mode": "index"}
    spec = {
        "dataset": {"type": "segmentation_folder", "root": tmp_path, "mask_root": tmp_path}
        | patterns,
        "transforms": ["load_images", load, recode({255: 1})],
        "loader": {"workers": 0},
    }
    with pytest.raises(bw.DataError, match=r"017_mask\.png holds '?128"):
        list(registry.build(spec))
