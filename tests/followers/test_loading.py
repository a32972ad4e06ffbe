"""A photograph with an EXIF orientation, beside fields that were made for either view."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import assert_same, epochs

import batchwright as bw
from batchwright import registry

IMAGE = {"type": "load_images", "mode": "L"}
MASK = {"type": "load_images", "source": "other", "field": "mask", "mode": "index"}
PAIR = {"type": "load_images", "source": "other", "field": "target", "mode": "L"}
BOXES = {"boxes": [[[1, 1, 3, 3]]]}


def files(folder, orientation, view="stored", shape=(6, 8)):
    """Both files have the same levels, and the second is the first in some view."""
    picture = Image.fromarray(np.arange(np.prod(shape), dtype=np.uint8).reshape(shape))
    picture.getexif()[274] = orientation
    picture.save(path := str(folder / f"{orientation}.png"), exif=picture.getexif())
    shown = ImageOps.exif_transpose(picture) if view == "upright" else picture
    exif = picture.getexif() if view == "tagged" else b""
    Image.fromarray(np.asarray(shown)).save(other := f"{path}.{view}.png", exif=exif)
    return {"path": [path], "other": [other]}


def batch_of(columns, transforms, followers=None, **settings):
    table = bw.Table(columns, followers=followers)
    return registry.build({"transforms": transforms, **settings}, dataset=table).batch(0)


@pytest.mark.parametrize("stages", [[IMAGE, MASK], [MASK, IMAGE], [IMAGE, MASK, "random_flip"]])
@pytest.mark.parametrize("view", ["stored", "upright"])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_sizes_tell_which_view_a_mask_was_made_for(tmp_path, orientation, view, stages):
    batch = batch_of(files(tmp_path, orientation, view), stages, masks=["mask"])
    assert batch.keys() == {"path", "other", "image", "mask"}
    assert np.array_equal(batch["image"], batch["mask"])


@pytest.mark.parametrize("orientation", [2, 3, 4, 6])
@pytest.mark.parametrize("view", ["stored", "upright"])
def test_where_they_cannot_tell_the_spec_must(tmp_path, orientation, view):
    columns = files(tmp_path, orientation, view, (6, 6) if orientation == 6 else (6, 8))
    with pytest.raises(bw.DataError, match=rf"{orientation}\.png.*'mask' was made for.*exif: true"):
        batch_of(columns, [IMAGE, MASK], masks=["mask"])
    batch = batch_of(columns, [IMAGE | {"exif": view == "upright"}, MASK], masks=["mask"])
    assert np.array_equal(batch["image"], batch["mask"])


@pytest.mark.parametrize(("orientation", "view"), [(3, "tagged"), (6, "tagged"), (6, "stored")])
def test_either_picture_of_a_pair_may_be_the_photograph(tmp_path, orientation, view):
    path, other = files(tmp_path, orientation, view).values()
    batch = batch_of({"path": other, "other": path}, [IMAGE, PAIR], paired=["target"])
    assert np.array_equal(batch["image"], batch["target"])


@pytest.mark.parametrize("key", ["boxes", "keypoints"])
def test_coordinates_do_not_tell(tmp_path, key):
    columns = files(tmp_path, 6) | {"at": [[[1, 1, 3, 3] if key == "boxes" else [1, 1]]]}
    with pytest.raises(bw.DataError, match="which view 'at' was made for"):
        batch_of(columns, [IMAGE], **{key: ["at"]})


@pytest.mark.parametrize("size", [(6, 8), (8, 6)])
def test_a_stated_size_tells(tmp_path, size):
    columns = files(tmp_path, 6) | BOXES | {"size": [size]}
    batch = batch_of(columns, [IMAGE], {"boxes": bw.Boxes(), "size": bw.ImageSize()})
    assert batch["image"].shape[1:3] == size


def test_each_sample_is_settled_by_itself_also_in_a_cache_folder(tmp_path):
    cases = [files(tmp_path, *it) for it in ((6, "stored"), (1, "stored"), (8, "upright"))]
    table = bw.Table({key: [it[key][0] for it in cases] for key in cases[0]})
    stages = [IMAGE, MASK, {"type": "random_crop", "size": 5}]
    spec = {"transforms": stages, "masks": ["mask"], "batch_size": 3}
    expected = epochs(registry.build(spec | {"cache": False}, dataset=table))
    assert np.array_equal(expected[0][0]["image"], expected[0][0]["mask"])
    for _ in range(2):
        cached = registry.build(spec | {"cache": {"dir": str(tmp_path / "cache")}}, dataset=table)
        assert_same(epochs(cached), expected)


def test_reduce_to_would_leave_boxes_at_the_full_size(tmp_path):
    with pytest.raises(bw.SpecError, match="would shrink the image and not 'boxes'"):
        batch_of(files(tmp_path, 1) | BOXES, [IMAGE | {"reduce_to": 2}], boxes=["boxes"])


@pytest.mark.parametrize(
    "stages",
    [
        [IMAGE, MASK | {"source": "path"}],
        [MASK | {"source": "path"}, IMAGE],
        [IMAGE, {"type": "load_images", "field": "mask", "mode": "L"}],
    ],
)
def test_a_mask_is_not_loaded_from_its_images_file(tmp_path, stages):
    with pytest.raises(bw.SpecError, match=r"file of 'image' as a mask. Set its `source`.*'other'"):
        batch_of(files(tmp_path, 1), stages, masks=["mask"])


def test_one_name_may_lead_to_both_from_two_roots(tmp_path):
    for root in "ab":
        (tmp_path / root).mkdir()
        files(tmp_path / root, 1)
    roots = [{"root": str(tmp_path / it), "source": "path"} for it in "ab"]
    batch = batch_of({"path": ["1.png"]}, [IMAGE | roots[0], MASK | roots[1]], masks=["mask"])
    assert batch["mask"].shape == (1, 6, 8, 1)


def test_loaders_that_declare_their_files_are_told_apart_by_them(tmp_path):
    def loader(source, field):
        @bw.transform(pure=True, loads=True, reads=[source], gives_mask=field == "mask")
        def load(sample):
            return sample | {field: np.array(Image.open(sample[source]))[..., None]}

        return load

    batch = batch_of(files(tmp_path, 1), [loader("path", "image"), loader("other", "mask")])
    assert batch["mask"].flatten().tolist() == list(range(48))
