"""The example that trains Faster R-CNN."""

import shutil

import pytest
from support import REPOSITORY, python


@pytest.mark.slow
def test_it_resumes_to_the_same_loss(data, tmp_path):
    for module in ("timm", "torchmetrics", "pycocotools"):
        pytest.importorskip(module)
    script = shutil.copy(REPOSITORY / "examples/faster_rcnn.py", tmp_path)
    spec = (REPOSITORY / "examples/faster_rcnn.yaml").read_text()
    (tmp_path / "faster_rcnn.yaml").write_text(spec.replace("split: val", "split: val, limit: 2"))
    (tmp_path / "data").symlink_to(data)

    def train(steps, checkpoint):
        options = "--scratch", "--steps", steps, "--checkpoint", checkpoint
        return python(script, *options, cwd=tmp_path).stdout

    train(1, "stopped.pt")
    assert train(2, "stopped.pt") == "resumed after step 1\n" + train(2, "whole.pt")
