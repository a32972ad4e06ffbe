import json
import pickle

import numpy as np
import pytest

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
