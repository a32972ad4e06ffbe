import json
import pickle
import random
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from annotated import write_coco, write_voc, write_yolo
from components import scribble
from PIL import ImageOps
from pydantic import BaseModel, ConfigDict
from support import (
    REPOSITORY,
    assert_mentions,
    assert_same,
    ids,
    numbers_spec,
    pip_install,
    python,
    refused,
)

import batchwright as bw
from batchwright import plugins, registry
from batchwright.testing import check, example_samples

OFFER = """
import batchwright as bw

@bw.transform(pure=True)
def mark(sample):
    return {**sample, "by": __name__}

@bw.hookimpl
def batchwright_components():
    return [mark]
"""


@pytest.fixture
def install(tmp_path, monkeypatch, rediscover):
    """Lay out a distribution as pip would, and discover plugins afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    rediscover()

    def install(name, source):
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[batchwright]\nmain = {name}\n")
        (tmp_path / f"{name}.py").write_text(source)

    return install


@pytest.mark.slow
def test_the_example_package_installs_and_runs_from_yaml(tmp_path):
    example = REPOSITORY / "examples/plugin"
    pip_install(example, tmp_path)
    script = f"""
import batchwright_stripes as own
from batchwright import registry, testing
for component in set(own.batchwright_components()) - {{own.swatch_book}}:
    testing.check(component)
print([(list(b["x"].shape), b["y"].unique().item(), round(b["x"].max().item() * 255)) for b in registry.build({str(example / "spec.yaml")!r})])
"""
    assert (
        python("-c", script, paths=[tmp_path]).stdout.strip()
        == "[([16, 256], 0, 198), ([16, 256], 1, 199)]"
    )


def test_a_broken_plugin_stops_only_what_needs_it(install, tmp_path):
    install("cracked", "import a_library_that_is_absent")
    install("hookless", "")
    install("sound", OFFER)
    assert registry.build(numbers_spec(2, transforms=["mark"])).batch(0)["by"] == ["sound"]
    refused(
        numbers_spec(2, transforms=["its_stage"]),
        "cracked",
        "a_library_that_is_absent",
        "hookless",
        "@hookimpl",
    )
    listing = json.loads(python("-m", "batchwright", "list", "--json", paths=[tmp_path]).stdout)
    assert "a_library_that_is_absent" in listing["broken"]["cracked"]


def test_two_packages_offer_one_name(install):
    install("left", OFFER)
    clash = "[mark, bw.collate(lambda samples: 1, name='default')]"
    install("right", OFFER.replace("[mark]", clash))
    refused(numbers_spec(2, collate="default"), "batchwright:default", "right:default")
    assert registry.build(numbers_spec(2, collate="right:default")).batch(0) == 1
    assert ids(registry.build(numbers_spec(2))) == [0, 1]
    refused(numbers_spec(2, transforms=["mark"]), "left:mark", "right:mark")
    pipeline = registry.build(numbers_spec(2, transforms=["right:mark"]))
    assert registry.build(pipeline.spec).batch(0)["by"] == ["right"]


def test_a_default_is_the_built_in_one_even_if_its_name_is_taken(install):
    registry.register(bw.collate(lambda samples: None, name="default"))
    assert ids(registry.build(numbers_spec(2))) == [0, 1]


def test_registering_again_replaces(install):
    for number in (1, 2):
        registry.register(
            bw.transform(lambda sample, number=number: {"id": number}, name="stamp", pure=True)
        )
    assert ids(registry.build(numbers_spec(1, transforms=["stamp"]))) == [2]
    with pytest.raises(bw.PluginError, match="Decorate it"):
        registry.register(print)


def test_arguments_arrive_validated(install, tmp_path, monkeypatch):
    class Options(BaseModel):
        model_config = ConfigDict(extra="forbid")
        count: int
        file: Path

    @registry.register
    @bw.transform(model=Options, pure=True)
    def echo(sample, **options):
        return {"seen": options}

    monkeypatch.chdir(tmp_path)
    pipeline = registry.build(
        numbers_spec(1, transforms=[{"type": "echo", "count": "3", "file": "a"}])
    )
    assert isinstance(pipeline.stages[0], partial)
    assert pipeline.stages[0]({}) == {"seen": {"count": 3, "file": tmp_path / "a"}}
    refused(numbers_spec(1, transforms=[{"type": "echo", "cuont": 3}]), "Did you mean 'count'")


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ([0, 9], "index 9"),
        ([-1], "index -1"),
        ([0.5], "integers"),
        ([[0], []], "empty batch"),
        ([], "empty epoch"),
    ],
)
def test_a_sampler_that_breaks_its_contract(install, order, cause):
    registry.register(bw.sampler(lambda size: order, name="odd"))
    refused(numbers_spec(3, sampler="odd"), "odd", cause)


def test_a_transform_that_returns_nothing(install):
    registry.register(bw.transform(lambda sample: None, name="forgetful"))
    refused(
        numbers_spec(3, transforms=["forgetful"]),
        "forgetful",
        "Return the sample",
        kind=bw.PluginError,
    )


def test_stages_work_alone_with_partial(glyphs):
    stages = [
        partial(plugins.convert_dict, key="class"),
        partial(plugins.load_images, mode="L", root=glyphs.parent),
        partial(plugins.rotate, degrees="from_class"),
        partial(plugins.scale, size=(28, 28), interpolation="nearest"),
        partial(plugins.to_tensor, invert=True),
        partial(plugins.extract_episode, n_support=3, n_query=-1),
    ]
    item = "Doodle/character02/rot090"
    for stage in pickle.loads(pickle.dumps(stages)):
        item = stage(item)
    assert (item["class"], item["xs"].shape, item["xq"].shape) == (
        "Doodle/character02/rot090",
        (3, 1, 28, 28),
        (5, 1, 28, 28),
    )
    assert len(torch.cat([item["xs"], item["xq"]]).unique(dim=0)) == 8


def built_in_trials(photos, glyphs, folder):
    files = sorted(photos.glob("*/*"))[:4]
    (folder / "list.txt").write_text("".join(f"{file} 0\n" for file in files))
    (folder / "table.csv").write_text("".join(f"{file},0\n" for file in files))
    np.save(folder / "x.npy", np.zeros((3, 2)))
    from_folder = {"type": "image_folder", "root": photos}
    episode = [
        {"class": name, "xs": torch.rand(2, 1, 3, 3), "xq": torch.rand(1, 1, 3, 3)} for name in "ab"
    ]
    pq.write_table(pa.table({"image": [files[0].read_bytes()], "label": [0]}), folder / "x.parquet")
    (folder / "x.jsonl").write_text(json.dumps({"file_name": str(files[0]), "label": "a"}))
    with tarfile.open(folder / "x.tar", "w") as shard:
        shard.add(files[0], "0.png")
    for name, support, query in (("files", "a/000.png", "a/001.png"), ("rows", 0, 1)):
        listed = {"classes": ["0"], "support": [[support]], "query": [[query]]}
        (folder / f"{name}.jsonl").write_text(json.dumps(listed))
    objects = {"boxes": np.array([[4.0, 5, 30, 20]]), "labels": np.array([1])}
    with_boxes = (
        [it | objects for it in example_samples()],
        {"boxes": bw.Boxes.model_validate({"with": ["labels"]})},
    )
    return {
        plugins.arrays: [{"path": folder / "x.npy"}],
        plugins.class_list: [{"path": glyphs}],
        plugins.concat: [{"datasets": [from_folder, from_folder]}],
        plugins.csv: [{"path": folder / "table.csv"}],
        plugins.image_folder: [{"root": photos}],
        plugins.list_file: [{"path": folder / "list.txt"}],
        plugins.torchvision_dataset: [{"name": "ImageFolder", "root": photos}],
        plugins.center_crop: [{"size": 36}],
        plugins.color_jitter: [{"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "hue": 0.1}],
        plugins.convert_dict: [{}, [(1, 2), (3, 4)]],
        plugins.extract_episode: [{"n_support": 2, "n_query": 2}],
        plugins.load_arrays: [{}, [{"path": str(folder / "x.npy")}] * 2],
        plugins.load_images: [{}, [{"path": str(file)} for file in files]],
        plugins.map_label: [{"mapping": {0: 5, 1: 3}}],
        plugins.normalize: [{"mean": 0.5, "std": 0.2}],
        plugins.one_hot: [{"num_classes": 2}],
        plugins.random_crop: [{"size": 30, "padding": 2}],
        plugins.random_resized_crop: [{"size": 16}],
        plugins.random_rotation: [{"degrees": 20}],
        plugins.callable_transform: [{"function": ImageOps.mirror}],
        plugins.callable_collate: [{"function": len}],
        plugins.one_of: [{"transforms": ["random_flip", ["grayscale", "random_flip"]]}],
        plugins.random_apply: [{"transforms": ["grayscale"]}],
        plugins.support_query: [
            {"query": ["random_flip"]},
            [it | {bw.ROLE: role} for it in example_samples() for role in ("support", "query")],
        ],
        plugins.views: [{"views": {"a": {"transforms": "random_flip", "count": 2}}}],
        plugins.random_affine: [{"degrees": 30, "translate": [0.1, 0.1], "shear": 10}],
        plugins.random_erasing: [{"p": 1, "value": "random"}],
        plugins.mixup_cutmix: [{"num_classes": 2}],
        plugins.rename: [{"fields": {"image": "pixel_values"}}],
        plugins.parquet: [{"path": folder / "x.parquet"}],
        plugins.jsonl: [{"path": folder / "x.jsonl"}],
        plugins.table: [{"data": pa.table({"x": [1.0], "label": [0]})}],
        plugins.webdataset: [{"path": folder / "x.tar"}],
        plugins.episode_list: [{"path": folder / "files.jsonl", "root": photos}],
        plugins.replay: [{"path": folder / "rows.jsonl"}],
        plugins.segmentation_folder: [{"root": photos / "a", "mask_root": photos / "b"}],
        plugins.rotate: [{"degrees": 90}],
        plugins.scale: [{"size": 20}],
        plugins.albumentations_transform: [{"name": "ElasticTransform"}],
        plugins.torchvision_transform: [{"name": "RandAugment"}],
        plugins.episodic: [{"n_way": 5}],
        plugins.pk: [{"p": 3, "k": 4}],
        plugins.subset_random: [{"indices": [1, 5, 9]}],
        plugins.weighted: [{"balanced": True}],
        plugins.cutmix: [{"num_classes": 2}],
        plugins.mixup: [{"num_classes": 2}],
        plugins.flat_episode: [{}, episode],
        plugins.bucketed: [{"by": "length"}],
        plugins.during: [{"epochs": [0, 1], "transforms": ["random_flip"]}],
        plugins.letterbox: [{"size": 24}],
        plugins.mosaic: [{"size": 24}, *with_boxes],
        plugins.to_pixels: [{"channels": "last"}],
        plugins.detection_collate: [{"format": "yolo"}, *with_boxes],
        plugins.random_iou_crop: [{}, *with_boxes],
        plugins.coco: [{"path": write_coco(folder / "coco")["path"]}],
        plugins.voc: [{"root": write_voc(folder / "voc")["root"]}],
        plugins.yolo: [{"path": write_yolo(folder / "yolo")["path"]}],
    }


@pytest.mark.parametrize("component", plugins.batchwright_components(), ids=repr)
@pytest.mark.slow
def test_every_built_in_passes_the_kit(component, photos, glyphs, tmp_path, request):
    trials = built_in_trials(photos, glyphs, tmp_path)
    if component is plugins.omniglot:
        trials[component] = [{"root": request.getfixturevalue("data") / "omniglot", "split": "val"}]
    assert check(component, *trials.get(component, [])) is None


@bw.transform(pure=True)
def secretly_random(sample):
    return {**sample, "flip": random.random() < 0.5}


@bw.transform
def unseeded(sample):
    return {**sample, "noise": np.random.default_rng().random()}


@bw.transform(pure=True)
def untyped(sample, *, level=1):
    return sample


@bw.transform(pure=True, gives="tensor")
def boastful(sample):
    return sample


@bw.transform(pure=True, whole_batch=True)
def centring(batch):
    return {**batch, "label": np.asarray(batch["label"]) - np.mean(batch["label"])}


@pytest.mark.parametrize(
    ("component", "fault"),
    [
        (secretly_random, "marked pure, but draws from a global generator"),
        (unseeded, "different results"),
        (untyped, "annotate level"),
        (boastful, "does not give tensor"),
        (centring, "depends on the others"),
        (scribble, "changes its input"),
        (bw.transform(lambda sample: sample, name="local"), "cannot be pickled"),
    ],
    ids=repr,
)
def test_the_kit_finds_each_kind_of_fault(component, fault):
    samples = example_samples()
    with pytest.raises(bw.PluginError) as caught:
        check(component, samples=samples)
    assert_mentions(str(caught.value), component.name, fault)
    assert_same(samples, example_samples())
