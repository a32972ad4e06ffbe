"""Arrays and tables of every kind of value, and of sizes that cannot fit."""

import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from support import everything, noise, python, refused, write_folder, write_image

import batchwright as bw
from batchwright import DataError, registry

IMAGES = [noise(5 + at, 9 - at, seed=at) for at in range(3)]
SCALE = [{"type": "scale", "size": [4, 4]}]


def arrays(**tensors):
    return {"type": "arrays", "tensors": tensors}


def whole(source, **more):
    if isinstance(source, bw.Table):
        return registry.build({"batch_size": 9, **more}, dataset=source).batch(0)
    return everything(source, **more)[0]


def in_halves(**columns):
    halves = [arrays(**{k: v[at] for k, v in columns.items()}) for at in (slice(1), slice(1, 9))]
    return {"type": "concat", "datasets": halves}


@pytest.mark.parametrize("make", [arrays, in_halves, lambda **columns: bw.Table(columns)])
def test_bytes_and_ragged_values_arrive_whole(make):
    blobs, words = [b"a\0\0", b"\xff\0", b""], [[1], [2, 3], [4, 5, 6]]
    source = make(image=IMAGES, blob=blobs, words=words)
    batch = whole(source, transforms=SCALE)
    assert (batch["blob"], [list(row) for row in batch["words"]]) == (blobs, words)
    for image, scaled in zip(IMAGES, batch["image"], strict=True):
        assert torch.equal(scaled, whole(arrays(image=image[None]), transforms=SCALE)["image"][0])


def test_the_state_of_a_ragged_table_follows_its_values():
    def digest(words):
        table = pickle.loads(pickle.dumps(bw.Table({"words": words})))
        return registry.build({}, dataset=table).state_dict()["data"]

    assert digest([[1], [2, 3]]) == digest([[1], [2, 3]]) != digest([[1], [2, 4]])


def test_dates():
    days = np.arange(4).astype("M8[D]")
    assert list(whole(arrays(when=days))["when"]) == list(days)
    halves = {"a": {"fraction": 0.5}, "b": {"fraction": 0.5}}
    spec = {"dataset": arrays(when=days.repeat(2)), "splits": halves, "split_by": "when"}
    assert len(registry.build(spec, split="a")) == 4


@pytest.mark.parametrize(
    ("shape", "channels", "expected"),
    [
        ((3, 8, 9), None, (3, 8, 9)),
        ((8, 9, 3), None, (3, 8, 9)),
        ((8, 8, 13), None, (13, 8, 8)),
        ((4, 4, 8), "last", (8, 4, 4)),
        ((13, 20, 20), "first", (13, 20, 20)),
    ],
)
def test_the_channel_axis(shape, channels, expected):
    dataset = arrays(image=np.zeros((2, *shape), np.uint8))
    batch = whole(dataset | {"channels": channels}, transforms=["to_tensor"])
    assert batch["image"].shape[1:] == expected
    if channels:
        refused({"dataset": dataset}, list(shape), "`channels: first`")


def test_ragged_tensors_with_channels_first():
    tensors = [torch.from_numpy(image).permute(2, 0, 1) for image in IMAGES]
    one, other = (whole(arrays(image=it), transforms=SCALE)["image"] for it in (tensors, IMAGES))
    assert torch.equal(one, other)


@pytest.mark.parametrize(
    "options",
    [{}, {"cache": False}, {"loader": {"workers": 1, "multiprocessing_context": "fork"}}],
)
def test_editing_the_source_after_build_changes_nothing(options):
    images, targets = np.zeros((2, 8, 8, 3), np.uint8), torch.zeros(2)
    spec = {"dataset": arrays(image=images, target=targets), "transforms": SCALE, **options}
    pipeline = registry.build(spec)
    images[:], targets[:] = 9, 9
    assert [(it["image"].max(), it["target"].max()) for it in pipeline] == [(0, 0)] * 2
    pipeline.close()


def test_concat_refuses_images_of_different_scales(tmp_path):
    pixels = np.zeros((2, 8, 8, 3), np.uint8)
    folder = {
        "type": "torchvision",
        "name": "ImageFolder",
        "root": write_folder(tmp_path, {"0": 1}),
    }
    for first in (arrays(image=pixels, label=[0, 0]), folder):
        for other in (pixels / 255, pixels[:, :4].astype(np.uint16)):
            parts = [first, arrays(image=other, label=[0, 0])]
            refused({"dataset": {"type": "concat", "datasets": parts}}, "uint8 in datasets[0]")
    widths = [arrays(x=np.array([1], np.uint8)), arrays(x=np.array([300]))]
    assert whole({"type": "concat", "datasets": widths})["x"].tolist() == [1, 300]


def test_pictures_that_are_not_read_are_counted(tmp_path):
    write_folder(tmp_path, {"a": 2})
    for name in ("a/x.HEIC", "b/y.heic", "b/z.CR2"):
        write_image(tmp_path / name)
    (tmp_path / "classes.txt").write_text("a\n")
    folder = {"type": "image_folder", "root": tmp_path}
    listed = {"type": "class_list", "path": tmp_path / "classes.txt"}
    refused({"dataset": folder}, "3 picture(s)", "a/x.HEIC", "`extensions`", kind=DataError)
    refused({"dataset": listed}, "1 picture(s)", kind=DataError)
    for dataset in (folder, listed):
        assert len(whole(dataset | {"extensions": ["png"]})["path"]) == 2


def test_a_huge_cell_and_a_wide_table(tmp_path):
    write_image(tmp_path / "a.png")
    dataset = {"type": "csv", "path": tmp_path / "rows.csv"}
    dataset["path"].write_text(f"file,label,rle\na.png,x,{'1 2 ' * 50_000}3\n")
    assert len(whole(dataset)["rle"][0]) == 200_001
    names = [f"c{at}" for at in range(8000)]
    dataset["path"].write_text(f"file,label,{','.join(names)}\na.png,x,{','.join(names)}\n")
    assert whole(dataset)["c7999"] == ["c7999"]


def test_errors_over_many_classes_are_short():
    names = [f"n{at}" for at in range(40_000)]
    for classes, part in ((["other"], "'n0' is not in"), ([*names, "n39999"], "'n39999' twice")):
        assert len(refused({"dataset": arrays(label=names) | {"classes": classes}}, part)) < 300


@pytest.mark.parametrize("shape", [(4, 1 << 20), (4, 512, 512, 4)])
def test_build_takes_memory_in_proportion_to_a_batch(tmp_path, shape):
    np.save(tmp_path / "rows.npy", np.ones(shape, np.uint8))
    spec = {"dataset": {"type": "arrays", "path": tmp_path / "rows.npy"}, "batch_size": 1}
    registry.build(spec)  # It imports and compiles.
    tracemalloc.start()
    registry.build(spec).state_dict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


UNDER_A_CAP = """
import resource, sys
import numpy as np
from batchwright import SpecError, registry
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
dataset = {"type": "arrays", "tensors": {"image": np.zeros(999), "label": np.arange(999)}}
picker = [{"type": "extract_episode", "n_support": 1, "n_query": 0}]
for spec in (
    {"sampler": {"type": "random", "num_samples": 2 * 10**9}},
    {"sampler": {"type": "weighted", "balanced": True, "num_samples": 2 * 10**9}},
    {"sampler": {"type": "pk", "p": 2, "k": 10**9}},
    {"sampler": {"type": "episodic", "n_way": 999, "n_episodes": 10**7}, "transforms": picker},
    {"dataset": {"type": "arrays", "path": sys.argv[1]}},
    {"transforms": [{"type": "one_hot", "num_classes": 10**9}]},
):
    try:
        registry.build({"dataset": dataset} | spec)
    except SpecError as error:
        print(repr(str(error)))
"""


@pytest.mark.slow
def test_what_cannot_fit_is_refused_from_its_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("image.npy", b"")
        archive.getinfo("image.npy").file_size = 3 << 30
    *sized, one_hot = python("-c", UNDER_A_CAP, tmp_path / "huge.npz").stdout.splitlines()
    assert ["may use 1.1 GB" in line for line in sized] == [True] * 5
    assert "num_classes" in one_hot
