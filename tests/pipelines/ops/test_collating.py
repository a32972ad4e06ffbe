import numpy as np
import pytest
import torch

from batchwright import registry


@pytest.mark.parametrize("batch_size", [1, 7, 60, 100])
def test_small_batches_that_are_rendered_together_do_not_overlap(batch_size):
    images = np.random.default_rng(0).integers(256, size=(500, 16, 16, 3), dtype=np.uint8)
    spec = {
        "dataset": {"type": "arrays", "tensors": {"image": images}},
        "transforms": ["to_tensor"],
        "batch_size": batch_size,
    }
    kept = [batch["image"].neg_() for batch in registry.build(spec)]
    assert torch.cat(kept).equal(torch.from_numpy(images).permute(0, 3, 1, 2) / -255)
    assert all(it.untyped_storage().nbytes() == it.nbytes for it in kept)
