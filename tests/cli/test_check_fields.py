"""`check --deep` on the fields that follow an image."""

import json

import pytest
from PIL import Image

from batchwright import registry

LOAD = {
    "mask": {"type": "load_images", "source": "mask_path", "field": "mask", "mode": "index"},
    "target": {"type": "load_images", "source": "target_path", "field": "target"},
}


def cases(run, saved, spec):
    report = json.loads(run("check", saved(spec), "--json", "--deep", status=1))
    assert not report["errors"]
    return {it["kind"]: it["cases"] for it in report["problems"] + report["advice"]}


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    for n in range(20):
        Image.new("RGB", (12, 10), (n, 0, 0)).save(tmp_path / f"images/{n:02}.png")
    return tmp_path / "images"


@pytest.mark.parametrize("stages", [[], [{"type": "center_crop", "size": 8}]])
@pytest.mark.parametrize(("field", "size"), [("mask", (12, 10)), ("target", (24, 20))])
def test_a_mask_or_pair_of_the_wrong_size(run, saved, images, stages, field, size):
    (others := images.parent / "others").mkdir()
    for n in range(20):
        Image.new("L", (25, 20) if n == 3 else size).save(others / f"{n:02}.png")
    folders = {"root": str(images), "mask_root": str(others), "paired": field == "target"}
    spec = {
        "dataset": {"type": "segmentation_folder", **folders},
        "transforms": ["load_images", LOAD[field], *stages, "to_tensor"],
        "sampler": "sequential",
    }
    assert registry.build(spec).batch(0)[field].ndim == (3 if field == "mask" else 4)
    (case,) = cases(run, saved, spec)["unfit-fields"]
    assert f"03.png: '{field}' is 20 x 25" in case


def test_bad_boxes(run, saved, images):
    odd = {3: [[5, 5, 2, 8]], 5: [[1, 1, 4, 4]] * 2, 7: [[1, 1, 1, 4]], 9: [[1, 1, 40, 4]]}
    rows = [
        {
            "path": f"images/{n:02}.png",
            "boxes": odd.get(n, [[1, 1, 13, 4]]),
            "kinds": [0],
            "at": [1, 2],
        }
        for n in range(20)
    ]
    (images.parent / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    spec = {
        "dataset": {"type": "jsonl", "path": "rows.jsonl"},
        "boxes": {"boxes": {"with": ["kinds"]}},
        "transforms": ["load_images", "to_tensor"],
        "sampler": "sequential",
    }
    found = cases(run, saved, spec)
    assert "copies" not in found  # Their boxes are alike, but their pictures are not.
    inverted, uncounted = found["unfit-fields"]
    assert "03.png: a box of 'boxes' ends before it starts" in inverted
    assert "05.png: 'boxes' has 2 objects" in uncounted
    assert [it[-6:] for it in found["cut-boxes"]] == ["07.png", "09.png"]
