import numpy as np
import pytest
from support import noise

from batchwright import DataError, registry, stack

POINTS = [[1, 2], [3, 4]]


def samples(*points):
    return [{"image": noise(8, 8), "points": it} for it in points]


def spec(**options):
    return {"keypoints": {"points": options}, "batch_size": 2, "sampler": "sequential"}


@pytest.mark.parametrize("fewer", [[], None, np.zeros((0, 2)), POINTS[:1]])
def test_missing_key_points_are_refused_with_advice_that_works(fewer):
    for both in (samples(POINTS, fewer), samples(fewer, POINTS)):
        with pytest.raises(DataError, match=r"row of NaN.*`per_object: true`"):
            registry.build(spec(), dataset=both).batch(0)
    listed = registry.build(spec(per_object=True), dataset=samples(POINTS, fewer)).batch(0)
    assert [len(it) for it in listed["points"]] == [2, 0 if fewer is None else len(fewer)]


def test_rows_of_nan_are_stacked_as_hidden_points():
    batch = registry.build(spec(), dataset=samples(POINTS, np.full((2, 2), np.nan))).batch(0)
    assert batch["points"].tolist() == [[[1, 2, 1], [3, 4, 1]], [[0, 0, 0], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("rest", "advice"), [((), "one length"), ((8,), "center_crop"), ((8, 3), "center_crop")]
)
def test_only_pictures_are_told_to_crop(rest, advice):
    with pytest.raises(DataError, match=advice):
        stack([np.zeros((4, *rest)), np.zeros((5, *rest))], "field")
