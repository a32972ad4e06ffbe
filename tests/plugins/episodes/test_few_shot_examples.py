"""The specs in examples/few_shot, on the public test data or on small stand-ins."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
from support import REPOSITORY, assert_same, write_image

from batchwright import registry
from batchwright.pipelines.planning.listing import list_episodes


@pytest.fixture
def folder(tmp_path):
    """The `data` folder beside a copy of the specs."""
    copy = shutil.copytree(
        REPOSITORY / "examples/few_shot", tmp_path / "specs", ignore=shutil.ignore_patterns("data")
    )
    (copy / "data").mkdir()
    return copy / "data"


def test_mini_imagenet(folder):
    picture = write_image(folder / "one.png", (30, 40))
    (home := folder / "mini_imagenet/images").mkdir(parents=True)
    for at, split in enumerate(["train", "val", "test"]):
        rows = [
            (f"n{at}{way}{shot:04}.jpg", f"n{at}{way}") for way in range(5) for shot in range(20)
        ]
        for file, _ in rows:
            shutil.copy(picture, home / file)
        (home.parent / f"{split}.csv").write_text(
            "\n".join(map(",".join, [("filename", "label"), *rows]))
        )
    spec = folder.parent / "mini_imagenet.yaml"
    for split, shots, first in [
        ("train", 5, 0),
        ("val", 5, 1),
        ("test_5shot", 5, 2),
        ("test_1shot", 1, 2),
    ]:
        episode = registry.build(spec, split=split).batch(0)
        assert episode["xs"].shape == (5, shots, 3, 84, 84)
        assert episode["xq"].shape == (5, 15, 3, 84, 84)
        assert sorted(episode["class"]) == [f"n{first}{way}" for way in range(5)]
    labels = registry.build(spec, split="pretrain").batch(0)["label"]
    assert labels.bincount().tolist() == [20] * 5


def test_cifar_fs(folder, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    names = [f"kind_{letter}" for letter in "abcdefghijklmno"]
    (home := folder / "cifar-100-python").mkdir()
    (home / "meta").write_bytes(pickle.dumps({"fine_label_names": names}))
    for part, each in [("train", 15), ("test", 5)]:
        labels = np.arange(15).repeat(each)
        pixels = labels.astype(np.uint8)[:, None].repeat(3072, axis=1)
        (home / part).write_bytes(pickle.dumps({"data": pixels, "fine_labels": labels.tolist()}))
    (folder / "cifar_fs").mkdir()
    splits = {"train": names[0::3], "val": names[1::3], "test": names[2::3]}
    for split, own in splits.items():
        (folder / f"cifar_fs/{split}.txt").write_text("\n".join(own))
    for split, own in splits.items():
        episode = registry.build(folder.parent / "cifar_fs.yaml", split=split).batch(0)
        assert sorted(episode["class"]) == own
        assert episode["xq"].shape == (5, 15, 3, 32, 32)
        levels = ((episode["xq"][:, 0, 0, 16, 16] * 0.267 + 0.507) * 255).round().int()
        assert [names[level] for level in levels] == episode["class"]


@pytest.mark.parametrize(("split", "other"), [("train", "flowers"), ("test", "mnist")])
@pytest.mark.slow
def test_a_mix_of_sources(folder, data, split, other):
    (folder / "omniglot").symlink_to(data / "omniglot")
    (folder / "flowers").symlink_to(data / "flowers/images")
    (raw := folder / "MNIST/raw").mkdir(parents=True)
    for file in (data / "mnist").glob("t10k-*.gz"):
        for name in (file.stem, file.stem.replace("t10k", "train")):
            (raw / name).write_bytes(gzip.decompress(file.read_bytes()))
    recipes = registry.validate(folder.parent / "meta_dataset.yaml")
    listed = list(list_episodes(recipes, split, 0))
    groups = [
        {name.removesuffix("/rot000").rpartition("/")[0] for name in it["classes"]} for it in listed
    ]
    assert set(map(len, groups)) == {1}
    assert 0.35 < groups.count({other}) / len(groups) < 0.65
    assert len(set.union(*groups)) > 10

    pipeline, step = registry.build(recipes.spec, split=split), groups.index({other})
    episode = pipeline.batch(step)
    assert episode["xq"].shape == (10 * len(episode["class"]), 3, 84, 84)
    assert episode["ys"].bincount().tolist() == list(map(len, listed[step]["support"]))

    (path := folder / "list.jsonl").write_text(json.dumps(listed[step]))
    assert str(data) not in path.read_text()
    recipes.spec.splits[split].sampler = {"type": "replay", "path": path}
    assert_same(registry.build(recipes.spec, split=split).batch(0), episode)
