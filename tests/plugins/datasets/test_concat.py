"""Several datasets as one, and drawing from them in proportion."""

from collections import Counter

import numpy as np
import pytest
import torch
from support import assert_same, everything, ids, noise, refused, write_folder, write_image

import batchwright as bw
from batchwright import registry


def arrays(**tensors):
    return {"type": "arrays", "tensors": tensors}


def concat(datasets, **more):
    return {"type": "concat", "datasets": datasets, **more}


def as_object(samples, **attributes):
    held = type("Held", (list,), attributes)(samples)
    return {"type": bw.dataset(lambda: held)}


def test_sources_and_separate_classes():
    parts = [arrays(label=["cat", "dog"]), arrays(label=["dog"])]
    batch, classes = everything(concat(parts))
    assert (batch["source"].tolist(), batch["label"].tolist()) == ([0, 0, 1], [0, 1, 1])
    batch, classes = everything(concat(dict(zip("ba", parts, strict=True)), classes="separate"))
    assert (batch["source"], classes) == (["b", "b", "a"], ["b/cat", "b/dog", "a/dog"])
    assert batch["label"].tolist() == [0, 1, 2]


def test_separate_classes_of_dataset_objects():
    part = as_object([(np.ones(2), 1), (np.ones(2), 0)], targets=[1, 0])
    dataset = concat({"a": part, "b": part}, classes="separate", where={"source": "b"})
    batch, classes = everything(dataset, transforms=["convert_dict"])
    assert [classes[label] for label in batch["label"]] == ["b/1", "b/0"]


def test_named_classes_do_not_merge_with_plain_integers():
    names, numbers = ["a", "m", "z"], [0, 1, 2]
    objects = [as_object([{"label": it} for it in own], labels=own) for own in (names, numbers)]
    for parts in ([arrays(label=names), arrays(label=numbers)], objects):
        refused({"dataset": concat(parts)}, "numbers (0, 1, 2)", "names (a, m, z)", "separate")
        assert len(everything(concat(parts, classes="separate"))[1]) == 6
    both = torch.utils.data.ConcatDataset([it["type"]() for it in objects])
    refused({}, "numbers (0, 1, 2)", "names (a, m, z)", dataset=both)
    batch, classes = everything(
        concat([arrays(label=names), arrays(label=numbers) | {"classes": names}])
    )
    assert (batch["label"].tolist(), classes) == (numbers * 2, names)


def test_the_parts_own_source_is_kept():
    parts = [arrays(source=["web"]), arrays(source=["lab"])]
    assert everything(concat(parts))[0] == {"source": ["web", "lab"]}
    batch, _ = everything(concat(dict(zip("ab", parts, strict=True))))
    assert batch == {"source": ["a", "b"], "source_column": ["web", "lab"]}


def test_labelled_and_unlabelled_parts():
    table = arrays(id=[0, 1], label=["b", "a"])
    for unlabelled in (arrays(id=[2]), as_object([{"id": 2}])):
        batch, classes = everything(concat([table, unlabelled]), where={"source": [0, 1]})
        assert (batch["label"].tolist(), classes) == ([1, 0, -1], ["a", "b"])
        assert batch["source"].tolist() == [0, 0, 1]
    refused({"dataset": concat([table, arrays(id=[2], label=[0.5])])}, "datasets[1]", "one class")
    hidden = as_object([{"id": 2, "label": 1}])
    refused({"dataset": concat([hidden, table])}, "has a target")


def test_fields_that_differ():
    parts = [arrays(id=[0], age=[3]), arrays(id=[1])]
    refused({"dataset": concat(parts)}, "datasets[1] lacks the fields age", "`keep`")
    assert list(everything(concat(parts, keep=["id"]))[0]) == ["id", "source"]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_files_and_arrays_go_through_one_list_of_transforms(tmp_path, glyphs, mode):
    grey = np.stack([noise(8, 8, 1, seed) for seed in range(3)])
    parts = {
        "glyphs": {"type": "class_list", "path": glyphs, "limit": 5},
        "digits": arrays(image=grey, label=[0, 1, 1]),
        "clear": arrays(image=np.zeros((1, 8, 8, 4), np.uint8)),
        "photos": {"type": "image_folder", "root": write_folder(tmp_path, {"a": 2})},
    }
    transforms = [{"type": "load_images", "mode": mode}, {"type": "scale", "size": [8, 8]}]
    spec = {
        "dataset": concat(parts, classes="separate"),
        "transforms": transforms,
        "batch_size": 11,
    }
    pipeline = registry.build(spec)
    batch = pipeline.batch(0)
    assert pipeline.cache_info().samples == pipeline.num_samples
    assert_same(pipeline.batch(0), registry.build(spec | {"cache": False}).batch(0))
    alone = [
        everything(parts[name], transforms=transforms)[0]["image"] for name in ("glyphs", "photos")
    ]
    assert torch.equal(batch["image"][[0, 1, 2, 3, 4, 9, 10]], torch.cat(alone))
    assert (batch["image"][5:8].numpy() == grey).all()
    assert (batch["image"][8] == 255).all()
    assert batch["class"][5:] == ["digits/0", "digits/1", "digits/1", "", "photos/a", "photos/a"]
    parts["digits"] = arrays(image=grey / 255, label=[0, 1, 1])
    refused(spec, "datasets['digits'] are not uint8")


def test_a_cache_folder_serves_a_mix_until_a_file_changes(tmp_path, caplog):
    folder = {"type": "image_folder", "root": write_folder(tmp_path / "files", {"a": 1})}
    spec = {
        "dataset": concat([folder, arrays(image=noise(8, 8)[None])]),
        "transforms": ["load_images"],
        "cache": {"dir": tmp_path / "cache"},
    }
    for seed in (5, 6):
        write_image(tmp_path / "files/a/000.png", seed=seed)
        with registry.build(spec) as pipeline:
            assert (pipeline.batch(0)["image"][0].numpy() == noise(8, 8, seed=seed)).all()
    assert "in memory only" not in caplog.text


def mixed(**sampler):
    parts = {"big": arrays(id=np.arange(70)), "small": arrays(id=np.arange(70, 77))}
    return {"dataset": concat(parts), "sampler": {"type": "mixture", **sampler}, "batch_size": 8}


def test_a_source_runs_through_all_its_samples_before_it_repeats_one():
    spec = mixed(weights={"small": 1, "big": 3}, num_samples=40)
    pipeline = registry.build(spec)
    batches = [batch for _ in range(7) for batch in pipeline]
    assert all(Counter(batch["source"]) == {"big": 6, "small": 2} for batch in batches)
    drawn = np.array(ids(batches))
    for own, size in ((drawn[drawn < 70], 70), (drawn[drawn >= 70] - 70, 7)):
        rounds = own.reshape(-1, size)
        assert (np.sort(rounds) == np.arange(size)).all()
        assert (rounds[0] != rounds[1]).any()
    assert_same(registry.build(spec).batch(2, epoch=5), batches[27])
    assert len(registry.build(spec).batch(0, epoch=2**40)["id"]) == 8
    assert ids(registry.build(spec | {"seed": 1})) != ids(batches[:5])


def test_mixture_weights():
    assert set(ids(registry.build(mixed(weights=[0, 1])))) == set(range(70, 77))
    refused(mixed(weights={"big": 1, "smal": 1}), "Did you mean 'small'")
    refused(mixed(weights={"big": 1}), "1 entries for the sources big, small")
    refused(mixed(weights=[1, 0.001]), "has none of 'small'")
    refused(mixed(weights=[0, 0]), "above 0")


@bw.registry.register
@bw.dataset
def boxed(*, form: str | None = "xywh", as_samples: bool = False):
    columns = {"image": np.zeros((1, 8, 8, 3), "u1"), "boxes": [[[1, 1, 2, 2]]], "kinds": [[4]]}
    followers = {"boxes": bw.Boxes(format=form, with_=["kinds"])} if form else {}
    table = bw.Table(columns, followers=followers)
    return type("Samples", (list,), {"followers": followers})([table[0]]) if as_samples else table


@pytest.mark.parametrize("as_samples", [False, True])
def test_the_parts_followers_are_passed_on_if_they_agree(as_samples):
    def spec(form, **more):
        parts = ["boxed", {"type": "boxed", "form": form, "as_samples": as_samples}]
        dataset = {"type": "concat", "datasets": parts, **more}
        return {"dataset": dataset, "transforms": [{"type": "random_flip", "p": 1}]}

    for more in ({}, {"keep": ["boxes"]}):
        assert registry.build(spec("xywh", **more)).batch(1)["boxes"][0].tolist() == [[5, 1, 7, 3]]
    refused(spec("xyxy"), "datasets[1]", "xyxy", "xywh")
    refused(spec(None), "datasets[1]", "not declared")


def test_a_samples_label_and_those_of_its_objects_keep_their_classes():
    def part(name):
        labels = bw.LabelLists.of(np.array([0, 0]), np.array([2]))
        table = bw.Table({"label": [0], "labels": labels}, [name])
        return bw.dataset(lambda: table, name=name)

    batch, classes = everything(concat([part("dog"), part("cat")]))
    assert classes == ["cat", "dog"]
    assert (batch["label"].tolist(), batch["labels"].tolist()) == ([1, 0], [[1, 1], [0, 0]])
    refused({"dataset": concat([part("dog"), part("cat")]), "classes": ["dog"]}, "its objects")


def test_a_part_is_renumbered_though_the_sample_to_compare_is_broken():
    def part(name):
        def read(_, row):
            if row == 2:
                raise OSError("broken")
            return {"label": 0}

        return as_object(range(3), labels=[0] * 3, classes=[name], __getitem__=read)

    batch, classes = everything(concat([part("a"), part("b")]), loader={"on_error": "skip"})
    assert (classes, batch["label"].tolist()) == (["a", "b"], [0, 0, 1, 1])
