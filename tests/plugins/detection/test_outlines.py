import json
import pickle

import numpy as np
import pytest
from support import assert_same, epochs

import batchwright as bw
from batchwright.plugins.detection.outlines import Outlines

tools = pytest.importorskip("pycocotools.mask")


def drawn(size, *counts):
    texts = [json.dumps({"size": size, "counts": it}) for it in counts]
    return Outlines().prepare([texts, []], "masks", np.array([size, size]))


def test_run_lengths_come_back_as_they_were_and_only_their_boxes_are_sent():
    masks = np.zeros((4, 300, 400), np.uint8)
    masks[1, 280:, 390:], masks[2, 0, 0] = 1, 1
    masks[3, 100:140, 5:90] = np.random.default_rng(0).random((40, 85)) < 0.6
    counts = [tools.encode(np.asfortranarray(it))["counts"].decode() for it in masks]
    column = drawn([300, 400], *counts).moved(bw.Mirror(), np.array([[300, 400]] * 2))
    sent = pickle.dumps(column)
    assert len(sent) < masks.size / 50
    for first, second in (column.values(), pickle.loads(sent).values()):
        assert np.array_equal(first, masks[..., ::-1])
        assert second.shape == (0, 300, 400)


def test_runs_that_overrun_their_mask_are_refused():
    assert drawn([2, 3], [0, 6]).values()[0].all()
    with pytest.raises(ValueError, match="do not fit its size"):
        drawn([2, 3], "16")


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("after", ["random_flip", {"type": "mosaic", "size": 96}])
def test_masks_are_cached_with_their_scaled_and_compressed_image(data, tmp_path, after, in_folder):
    path, root = data / "coco/annotations/instances.json", data / "coco/images"
    spec = {
        "dataset": {"type": "coco", "path": path, "root": root, "load": ["masks"]},
        "transforms": ["load_images", {"type": "scale", "longest": 200}, "compress", after],
        "sampler": "random",
        "batch_size": 4,
        "collate": {"type": "detection", "format": "torchvision"},
    }
    expected = epochs(bw.registry.build(spec | {"cache": False}))
    cache = {"dir": tmp_path, "memory": 0} if in_folder else {"max_size": "1MB"}
    with bw.registry.build(spec | {"cache": cache}) as pipeline:
        assert_same(epochs(pipeline), expected)
        assert pipeline.cache_info().samples == pipeline.num_samples
        assert pipeline.cache_info().bytes < 1e6


def test_samples_with_no_masks_come_back_from_the_cache():
    column = drawn([2, 3], [1, 5]).take(np.array([1, 0, 1]))
    for part in (column, column.take(slice(1))):
        packed = part.form().pack(part, lambda size: np.empty(size, np.uint8))
        assert_same(part.form().unpack(packed).values(), part.values())
