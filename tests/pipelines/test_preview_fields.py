"""Boxes, key points, instance masks and pairs in a preview."""

import numpy as np
import pytest

from batchwright import registry
from batchwright.pipelines.preview import picture, stage_by_stage

FLIP = {"type": "random_flip", "p": 1}
LEFT, TOP, SIDE = 6, 30, 262  # Of the first tile.


def pipeline(*stages, **more):
    planes = np.zeros((1, SIDE, SIDE), "u1")
    planes[0, 100:140, 20:60] = 1
    sample = {
        "image": np.zeros((SIDE, SIDE, 3), "u1"),
        "target": np.full((SIDE, SIDE, 3), 90, "u1"),
        "boxes": [[10, 50, 90, 150]],
        "names": ["cat"],
        "planes": planes,
        "points": [[[30, 220], [300, 220]]],
    }
    spec = {
        "masks": ["planes"],
        "paired": ["target"],
        "boxes": {"boxes": {"format": "xywh", "with": ["names", "planes"]}},
        "keypoints": ["points"],
        "transforms": list(stages),
    }
    return registry.build(spec | more, dataset=[sample])


@pytest.mark.parametrize(
    "stages",
    [
        [FLIP],
        [FLIP, "to_tensor", {"type": "normalize", "mean": 0.5, "std": 0.2}],
        [{"type": "views", "views": {"a": {"count": 2, "transforms": [FLIP, "to_tensor"]}}}],
    ],
)
def test_fields_are_drawn_where_they_have_moved_to(stages):
    sheet = np.array(picture(pipeline(*stages)))
    lit = sheet[TOP : TOP + SIDE, LEFT : LEFT + SIDE].any(axis=2)
    assert not lit[:, :160].any()
    assert lit[50:200, [162, 252]].all()  # The box's sides,
    assert lit[41:48, 164:175].any()  # its name,
    assert lit[100:140, 202:242].all()  # its mask
    assert lit[220, 232]  # and the point that is in the picture.
    assert not lit[150:199, 164:250].any()
    assert (sheet == 90).all(axis=2).sum() >= SIDE**2  # The pair was never normalised.


def test_stored_boxes_are_not_drawn_before_they_are_corners():
    sheet = np.array(stage_by_stage(pipeline(FLIP)))
    assert not sheet[TOP : TOP + 168, LEFT : LEFT + 168].any()
    assert sheet[TOP : TOP + 168, LEFT + 174 : LEFT + 342].any()
