"""`pipeline.classes[label]` is the name that the sample was stored with."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import everything, ids, refused, write_folder, write_image
from torch.utils.data import ConcatDataset, Subset

import batchwright as bw
from batchwright import DataError, registry

BALANCED = {"type": "weighted", "balanced": True}
SPELLINGS = [
    ["0", "1", "2", "3", "4", "5"],
    ["3", "10", "7", "1", "22", "5"],
    ["dog", "cat", "ant", "Eel", "bee", "fox"],
    ["猫", "狗", "é", "ß", "α", "β"],  # noqa: RUF001
    ["007", "01", "010", "02", "09", "00"],
]
SAMPLERS = ["sequential", "random", BALANCED, {"type": "pk", "p": 2, "k": 2}, "episodic"]


class Stored:
    """Pairs of a row and a label, with whatever attributes a test gives it."""

    def __init__(self, given, **attributes):
        self.given = list(given)
        vars(self).update(attributes)

    def __len__(self):
        return len(self.given)

    def __getitem__(self, row):
        return row, self.given[row]


class Named(Stored):
    def __getitem__(self, row):
        return {"path": self.paths[row], "label": self.given[row]}


@bw.dataset
def third_party(*, paths: list[str], names: list[str], table: bool):
    if table:
        return bw.Table({"path": paths, "label": names})
    return Named(names, labels=names, paths=paths)


@pytest.fixture(scope="module")
def catalog():
    registry.register(third_party)


def stored_as(kind, folder, names):
    """Four samples for each name. A sample's folder is its name."""
    rows = [(f"{folder}/{name}/{at}.png", name) for name in names for at in range(4)]
    if kind == "concat":
        halves = (("arrays", names[::2]), ("object", names[1::2]))
        return {"type": "concat", "datasets": [stored_as(it, folder, n) for it, n in halves]}
    if kind in ("image_folder", "class_list"):
        rows = [row for row in rows if row[1] != "-1"]
    paths, labels = map(list, zip(*rows, strict=True))
    if kind == "arrays":
        are_numbers = all(name == "-1" or name in SPELLINGS[0] + SPELLINGS[1] for name in labels)
        labels = np.array(labels, int if are_numbers else str)
        return {"type": "arrays", "tensors": {"path": paths, "label": labels}}
    if kind in ("table", "object"):
        return {"type": "third_party", "paths": paths, "names": labels, "table": kind == "table"}
    for path in map(type(folder), paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    if kind == "image_folder":
        return {"type": kind, "root": folder}
    lines = {"class_list": dict.fromkeys(labels)}.get(kind) or [",".join(row) for row in rows]
    (folder / "rows.txt").write_text("\n".join(lines), "utf-8")
    return {"type": kind, "path": folder / "rows.txt"}


KINDS = ["image_folder", "class_list", "list_file", "csv", "arrays", "table", "object", "concat"]


@settings(max_examples=200, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    kinds=st.tuples(*[st.sampled_from(KINDS)] * 2),
    names=st.sampled_from(SPELLINGS).flatmap(st.permutations),
    unlabelled=st.sampled_from([[], ["-1"]]),
    splitting=st.sampled_from(["fractions", "datasets"]),
    by_class=st.booleans(),
    sampler=st.sampled_from(SAMPLERS),
)
def test_a_label_names_its_class(
    catalog, tmp_path_factory, kinds, names, unlabelled, splitting, by_class, sampler
):
    folder, episodic = tmp_path_factory.mktemp("labels"), sampler == "episodic"
    spec = {"sampler": sampler, "split_by": "class" if by_class else "sample", "batch_size": 4}
    if splitting == "fractions":
        spec["dataset"] = stored_as(kinds[0], folder, names + unlabelled)
        spec["splits"] = {"a": {"fraction": 0.5}, "b": {"fraction": 0.5}}
    else:
        shares = (
            (names[:3], names[3:] + unlabelled) if by_class else (names[:4], names[2:] + unlabelled)
        )
        spec["splits"] = {
            split: {"dataset": stored_as(kind, folder / split, share)}
            for split, kind, share in zip("ab", kinds, shares, strict=True)
        }
    if episodic:
        stage = {"type": "extract_episode", "n_support": 2, "n_query": 0, "field": "path"}
        spec |= {"transforms": [stage | {"keep": ["label"]}], "batch_size": None}
        spec["sampler"] = {"type": "episodic", "n_way": 2, "n_episodes": 4}
    pipelines = [registry.build(spec, split=split) for split in "ab"]
    for pipeline in pipelines:
        for batch in pipeline:
            paths, labels = (
                batch[it] for it in (("xs", "label_s") if episodic else ("path", "label"))
            )
            for path, label in zip(np.ravel(paths), labels.ravel().tolist(), strict=True):
                name = path.split("/")[-2]
                assert (label == -1) if name == "-1" else pipeline.classes[label] == name
                assert (label >= 0) == (name != "-1")
                assert label >= 0 or sampler in ("sequential", "random")
        assert "-1" not in pipeline.classes
        if by_class:
            assert len(pipeline.classes) == 3
    if not (by_class or episodic):
        assert pipelines[0].classes == pipelines[1].classes


def labelled(labels, **more):
    tensors = {"id": np.arange(len(labels)), "label": labels}
    return {"type": "arrays", "tensors": tensors, **more}


def as_splits(**datasets):
    splits = {name: {"dataset": dataset} for name, dataset in datasets.items()}
    return {"splits": splits, "sampler": "sequential", "batch_size": 9}


def test_a_wholly_unlabelled_split_moves_no_label():
    spec = as_splits(a=labelled([0, 1, 2]), b=labelled([-1, -1]))
    built = [registry.build(spec, split=split) for split in "ab"]
    assert [it.batch(0)["label"].tolist() for it in built] == [[0, 1, 2], [-1, -1]]
    assert built[0].classes == built[1].classes == ["0", "1", "2"]
    refused(spec | {"sampler": BALANCED}, "no such `labels`", split="b")


def test_stages_leave_the_unlabelled_alone():
    one_hot = [{"type": "one_hot", "num_classes": 2}]
    rows = everything(labelled([1, -1]), transforms=one_hot)[0]["label"]
    assert rows.tolist() == [[0, 1], [0, 0]]
    mapped = [{"type": "map_label", "mapping": {"1": 5}, "default": 0}]
    assert everything(labelled([1, -1, 2]), transforms=mapped)[0]["label"].tolist() == [5, -1, 0]


def test_stl10s_unlabelled_images(tmp_path, monkeypatch):
    from torchvision.datasets import STL10

    monkeypatch.setattr(STL10, "_check_integrity", lambda self: True)
    (folder := tmp_path / "stl10_binary").mkdir()
    for name in ("train_X.bin", "unlabeled_X.bin"):
        (folder / name).write_bytes(bytes(2 * 3 * 96 * 96))
    (folder / "train_y.bin").write_bytes(bytes([2, 1]))
    (folder / "class_names.txt").write_text("plane\nbird\n")
    dataset = {"type": "torchvision", "name": "STL10", "root": tmp_path, "split": "train+unlabeled"}
    batch, classes = everything(dataset)
    assert (batch["label"].tolist(), classes) == ([1, 0, -1, -1], ["plane", "bird"])


def test_integers_that_index_no_list_stay_as_stored():
    dataset = labelled([-7, 10**9, -7, 10**9])
    batch, classes = everything(dataset)
    assert (batch["label"].tolist(), classes) == ([-7, 10**9] * 2, None)
    drawn = everything(dataset, sampler={"type": "pk", "p": 2, "k": 2}, batch_size=4)[0]
    assert sorted(ids([drawn])) == [0, 1, 2, 3]


def test_numbers_in_one_split_and_names_in_another():
    named = labelled(["cat", "dog"])
    refused(as_splits(a=named, b=labelled([1, 0])), "numbers (0, 1)", "`classes`", split="a")
    spec = as_splits(a=named, b=labelled(["1", "0"], classes=["dog", "cat"]))
    assert registry.build(spec, split="b").batch(0)["label"].tolist() == [0, 1]


def test_both_forms_of_an_accent_are_one_class(tmp_path):
    folder = {"type": "image_folder", "root": write_folder(tmp_path, {"cafe\u0301": 1, "tea": 1})}
    pipeline = registry.build(as_splits(a=folder, b=labelled(["café"])), split="b")
    assert (len(pipeline.classes), pipeline.batch(0)["label"].tolist()) == (2, [0])


def test_numbered_classes_that_recur_keep_their_meaning():
    spec = as_splits(a=labelled([0, 1, 2]), b=labelled([2])) | {"split_by": "class"}
    assert registry.build(spec, split="b").batch(0)["label"].tolist() == [2]


SKEWED = [0] * 18 + [1] * 2


def balance(dataset):
    spec = {"sampler": BALANCED | {"num_samples": 600}, "batch_size": 600}
    pipeline = registry.build(spec, dataset=dataset)
    return pipeline.classes, (np.bincount(pipeline.batch(0)[1]) / 600).tolist()


@pytest.mark.parametrize(
    "dataset",
    [
        Stored(SKEWED, targets=torch.tensor(SKEWED)[:, None], classes={"a": 0, "b": 1}),
        Stored(SKEWED, labels=["a", "b"], targets=SKEWED, classes=["a", "b"]),
        Stored(SKEWED, labels=None, targets=SKEWED, classes={1: "b", 0: "a"}),
        Stored(SKEWED, labels=SKEWED[::-1], _labels=SKEWED, classes=["a", "b"]),
        Stored(SKEWED, labels=np.array(["a", "b"], object)[SKEWED], classes=2),
        Subset(Stored(SKEWED, targets=SKEWED, classes=["a", "b"]), range(19, 4, -1)),
        ConcatDataset(
            [
                Subset(Stored([0] * 30, targets=[0] * 30, classes=["b"]), torch.arange(20)),
                Stored([0, 1], targets=[0, 1], classes=["a", "b"]),
            ]
        ),
    ],
)
def test_balancing_finds_the_labels(dataset):
    assert balance(dataset) == (["a", "b"], pytest.approx([0.5, 0.5], abs=0.07))


def test_labels_that_disagree_with_the_samples():
    flipped = Stored([1 - label for label in SKEWED], targets=SKEWED, classes=["a", "b"])
    refused({"sampler": BALANCED}, "sample 17 has the label 1", "`targets` say 0", dataset=flipped)
    plain = registry.build({"batch_size": 20}, dataset=flipped)
    assert (plain.classes, plain.batch(0)[1].tolist()) == (None, flipped.given)
    refused({"sampler": BALANCED}, "20 samples but 2 labels", dataset=Stored(SKEWED, labels=[0, 1]))
    one_wrong = Stored([*SKEWED[:9], 1, *SKEWED[10:]], targets=SKEWED)
    with pytest.raises(bw.BatchwrightError, match="sample 9 has the label 1"):
        balance(one_wrong)


def test_voc_gives_class_indices_and_no_classes(tmp_path):
    from PIL import Image
    from torchvision.datasets import VOCSegmentation

    root = tmp_path / "VOCdevkit/VOC2012"
    indices = np.array([[0, 1], [15, 255]], np.uint8)
    (mask := Image.fromarray(indices)).putpalette(bytes(range(256))[::-1] * 3)
    for folder in ("SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    for name in "ab":
        write_image(root / f"JPEGImages/{name}.jpg", (2, 2))
        mask.save(root / f"SegmentationClass/{name}.png")
    (root / "ImageSets/Segmentation/train.txt").write_text("a\nb\n")
    batch, classes = everything(
        {"type": "torchvision", "name": "VOCSegmentation", "root": tmp_path}
    )
    assert (batch["label"][1, ..., 0].tolist(), classes) == (indices.tolist(), None)
    spec = {"transforms": [{"type": "convert_dict", "keys": ["image", "mask"]}], "masks": ["mask"]}
    direct = registry.build(spec, dataset=VOCSegmentation(tmp_path)).batch(0)
    assert direct["mask"][0, ..., 0].tolist() == indices.tolist()


def episodes_of(tmp_path, rows):
    (tmp_path / "rows.txt").write_text("\n".join(rows))
    return {
        "dataset": {"type": "list_file", "path": tmp_path / "rows.txt"},
        "transforms": [{"type": "extract_episode", "n_support": 1, "n_query": 1, "field": "path"}],
        "sampler": {"type": "episodic", "n_way": 2, "n_episodes": 40},
    }


@pytest.mark.parametrize("again", ["a/000.png a", "a/000.png b", "link.png b", "b/../a/000.png a"])
def test_a_file_listed_twice_is_once_in_an_episode(tmp_path, again):
    write_folder(tmp_path, {"a": 2, "b": 2})
    (tmp_path / "link.png").symlink_to(tmp_path / "a/000.png")
    rows = [f"{name}/00{at}.png {name}" for name in "ab" for at in range(2)]
    for batch in registry.build(episodes_of(tmp_path, [*rows, again])):
        files = {(tmp_path / path).resolve() for path in np.ravel([batch["xs"], batch["xq"]])}
        assert len(files) == 4


def test_only_rotations_may_have_the_same_files(tmp_path):
    write_folder(tmp_path, {"a": 2})
    rows = [f"a/00{at}.png\ta{ending}" for ending in ("/rot000", "/rot090") for at in range(2)]
    assert registry.build(episodes_of(tmp_path, rows)).classes == ["a/rot000", "a/rot090"]
    twins = [row.replace("/rot", "") for row in rows]
    refused(episodes_of(tmp_path, twins), "every file of the class a090", kind=DataError)


@pytest.mark.parametrize("split_seed", range(4))
def test_a_column_that_names_the_splits(split_seed):
    dataset = labelled([0] * 6)
    dataset["tensors"]["part"] = ["val", "train", "test", "Train", "val", "train"]
    splits = {"train": {"fraction": 0.6}, "val": {"fraction": 0.2}, "test": {"fraction": 0.2}}
    spec = {"dataset": dataset, "splits": splits, "split_by": "part", "split_seed": split_seed}
    rows = [sorted(ids(registry.build(spec, split=name))) for name in splits]
    assert rows == [[1, 3, 5], [0, 4], [2]]
    misnamed = {"train": {"fraction": 0.5}, "valid": {"fraction": 0.5}}
    refused(spec | {"splits": misnamed}, "no row has 'valid'", split="train")
    typed = dataset | {"tensors": {"part": ["train", "val", "test", "trian"]}}
    refused(spec | {"dataset": typed}, "except 'trian'", split="train")
    dataset["tensors"]["path"] = ["/x/same.png"] * 6
    refused(spec, "share files: /x/same.png", split="train")
