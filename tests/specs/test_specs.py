import json
import sys

import jsonschema
import numpy as np
import pytest
from omegaconf import OmegaConf
from support import (
    assert_mentions,
    assert_same,
    episode_spec,
    folder_spec,
    numbers_spec,
    python,
    refused,
    write_folder,
)

from batchwright import PipelineSpec, SpecError, registry
from batchwright.specs.documents.schema import json_schema

SPEC = """\
dataset: {type: image_folder, root: data}
transforms:
  - load_images
  - {type: scale, size: [4, 6]}
  - to_tensor
  - {type: normalize, mean: 1e-3, std: 2}
batch_size: 3
"""


@pytest.fixture
def write(tmp_path):
    write_folder(tmp_path / "data", {"no": 2, "007": 2, "1e3": 1, "True": 1, "1.10": 1})

    def write(text, name="spec.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def test_all_faults_are_reported_together_with_their_lines(write):
    text = """\
dataset: {type: image_folder, rot: data}
shufle: true
transforms:
  - type: scael
  - {type: scale, size: 0}
sampler:
  type: episodic
  n_way: five
loader: {worker: 2, prefetch: true}
cache: {max_sise: 3}
"""
    lines = refused(write(text), kind=SpecError).splitlines()
    expected = [
        (1, "dataset.root", "required"),
        (1, "dataset.rot", "'root'"),
        (2, "shufle", "sampler: random"),
        (4, "transforms[0].type", "'scale'"),
        (5, "transforms[1].size", "greater than 0"),
        (8, "sampler.n_way", "integer"),
        (9, "loader.worker", "'workers'"),
        (10, "cache.max_sise", "'max_size'"),
    ]
    assert len(lines) == len(expected)
    for line, (number, key, remedy) in zip(lines, expected, strict=True):
        assert f"spec.yaml:{number}: {key}: " in line
        assert remedy in line


def test_a_key_given_twice(write):
    refused(write(SPEC + "seed: 1\nbatch_size: 4\n"), "line 7", "line 9", "batch_size")
    refused(write('{"seed": 1,\n"seed": 2}', "spec.json"), "line 1", "line 2")


def test_true_is_not_a_number(write):
    refused(write(SPEC.replace("batch_size: 3", "batch_size: true")), "spec.yaml:7", "number")


def test_scalars_are_read_as_they_were_meant(write):
    names = ["no", "007", "1e3", "True", "1.10"]
    pipeline = registry.build(
        write(
            SPEC.replace("data}", f"data, classes: [{', '.join(names)}]}}")
            + "seed: 010\ndrop_last: no"
        )
    )
    assert pipeline.classes == names
    assert (pipeline.spec.transforms[3].mean, pipeline.spec.seed, pipeline.spec.drop_last) == (
        0.001,
        10,
        False,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_as_windows_saves_it(write, encoding):
    expected = list(registry.build(write(SPEC)))
    saved = write(f"# café\n{SPEC}".replace("\n", "\r\n"), encoding=encoding)
    assert_same(list(registry.build(saved)), expected)


def test_every_form_of_a_spec_gives_the_same_batches(write, monkeypatch):
    pipeline = registry.build(write(SPEC))
    plain = pipeline.spec.model_dump(mode="json")
    as_json = write(json.dumps({"$schema": "schema.json", **plain}, indent="\t"), "spec.json")
    config = OmegaConf.create(
        {**plain, "batch_size": "${loader.prefetch}", "loader": {"prefetch": 3}}
    )
    expected = list(pipeline)
    for form in (plain, as_json, str(as_json), pipeline.spec, PipelineSpec(**plain), config):
        assert_same(list(registry.build(form)), expected)


def test_a_config_with_a_missing_value():
    refused(
        OmegaConf.create({"dataset": {"type": "image_folder", "root": "???"}}),
        "dataset",
        "root",
        kind=SpecError,
    )


def test_defaults_are_filled_in(photos, glyphs):
    spec = registry.build(
        {"dataset": {"type": "image_folder", "root": photos}, "transforms": ["load_images"]}
    ).spec
    assert (spec.sampler.type, spec.collate.type, spec.batch_size, spec.seed) == (
        "sequential",
        "default",
        1,
        0,
    )
    assert (spec.transforms[0].mode, spec.cache, spec.loader.workers) == ("RGB", "auto", "auto")
    assert registry.build(episode_spec(glyphs)).spec.batch_size is None


def test_a_validated_spec_can_be_edited():
    parts = {"train": {"fraction": 0.5}, "valid": {"fraction": 0.5, "batch_size": 2}}
    spec = registry.validate(
        numbers_spec(20, splits=parts, transforms=[{"type": "one_hot", "num_classes": 2}])
    ).spec
    spec.batch_size = 5
    spec.splits["train"].transforms[0].num_classes = 3
    assert [registry.build(spec, split=name).batch(0)["label"].shape for name in parts] == [
        (5, 3),
        (2, 3),
    ]
    assert [part.sampler.type for part in spec.splits.values()] == ["random", "sequential"]


def test_anchors_and_merges(write):
    text = "dataset: {type: image_folder, root: data}\nsplits:\n  a: &a {fraction: 0.5, seed: 3}\n  b: {<<: *a, seed: 4}\n"
    splits = registry.validate(write(text)).spec.splits
    assert (splits["b"].fraction, splits["a"].seed, splits["b"].seed) == (0.5, 3, 4)


def test_paths_expand_and_start_at_the_spec(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WHERE", "data")
    for root in ("./data/", "~/data", '"${WHERE}"', "'.\\data'"):
        assert registry.validate(write(SPEC.replace("data}", root + "}"))).spec.dataset.root == str(
            tmp_path / "data"
        )
    refused(write(SPEC.replace("data}", '"${NOWHERE}/x"}')), "spec.yaml:1", "NOWHERE is not set")
    monkeypatch.chdir(tmp_path)
    assert len(registry.build(folder_spec("data", batch_size=1))) == 7


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 25)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dataset: {type: this.s}", "no dataset 'this.s'"),
        ("dataset: !!python/object/apply:this.s []", "not allowed"),
        (BOMB, "aliases expanded"),
        ("a: &a [*a]", "&a"),
        ("a: " + "[" * 100_000, "deeper than 32"),
        ("#" * 300_000, "over the limit"),
        ("dataset: {type: x\nseed: 1", "spec.yaml:2"),
        ("seed: 1\nloader:\n\tworkers: 2", "spec.yaml:3"),
        ("seed: 1\n---\nseed: 2", "several documents"),
        ("", "a spec is a mapping"),
        ("- load_images", "a spec is a mapping"),
        ("transforms: [{size: 3}]", "transforms[0].type"),
        ("transforms: load_images", "valid list"),
        ("sampler: scale", "'scale' is a transform"),
        (f"batch_size: {10**30}", "less than or equal"),
        (f"cache: {{max_size: {10**30}}}", "cache.max_size"),
        ("seed: 1", "no `dataset`"),
    ],
    ids=lambda value: value[:20],
)
def test_hostile_and_broken_specs(write, text, cause):
    refused(write(text), cause, kind=SpecError)
    assert "this" not in sys.modules


def test_a_dict_that_contains_itself():
    spec = {"dataset": {}}
    spec["dataset"]["again"] = spec
    refused(spec, "32 levels")


NORMALIZE = {"type": "normalize", "mean": [0.1, 0.2, 0.3], "std": 1}
SCALE = {"type": "scale", "size": [4, 4]}


@pytest.mark.parametrize(
    ("transforms", "parts"),
    [
        (
            ["load_images", NORMALIZE, "to_tensor"],
            ["transforms[1]", "normalize", "after to_tensor"],
        ),
        ([SCALE, "load_images"], ["transforms[0]", "scale", "after load_images"]),
        (["load_images", "to_tensor", SCALE], ["scale", "before to_tensor"]),
        (["load_images", NORMALIZE], ["normalize", "Put to_tensor before it"]),
        (
            [{"type": "load_images", "mode": "L"}, "to_tensor", NORMALIZE],
            ["normalize", "3 values", "load_images"],
        ),
        (["load_images", SCALE | {"field": "imag"}], ["'imag'", "Did you mean 'image'"]),
        (["load_images", {"type": "rotate", "degrees": "from_class"}], ["rotate", "class_list"]),
    ],
)
def test_stages_that_do_not_fit(photos, transforms, parts):
    refused(folder_spec(photos, transforms), *parts, kind=SpecError)


def test_tuples_need_names_before_a_stage_on_a_field():
    refused(
        {"transforms": ["to_tensor"]}, "convert_dict", dataset=[(np.zeros((2, 2), np.uint8), 0)]
    )
    refused(
        {"transforms": ["to_tensor"]},
        "to_pixels",
        dataset=[{"image": np.zeros((2, 2), int)}],
    )
    refused({"transforms": ["convert_dict"]}, "3 parts", dataset=[(1, 2, 3)])


def test_choosing_a_split():
    spec = numbers_spec(10, splits={"train": {"fraction": 0.5}, "valid": {"fraction": 0.5}})
    refused(spec, "split=", "train, valid")
    refused(spec, "Did you mean 'valid'", split="val")
    refused(numbers_spec(10), "no `splits`", split="train")
    refused(spec | {"drop_last": True}, "drop_last", "into the split", split="train")
    refused(
        spec | {"splits": {"a": {"fraction": 0.7}, "b": {"fraction": 0.7}, "c": {}}},
        "1.4",
        "splits.c",
        split="a",
    )


def test_the_json_schema_accepts_what_build_accepts(write):
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    plain = registry.validate(write(SPEC)).spec.model_dump(mode="json")
    assert validator.is_valid(plain)
    assert validator.is_valid(
        plain | {"transforms": ["to_tensor", "speckle"], "cache": {"max_size": "8GB"}}
    )
    for wrong in (
        {"transforms": ["center_crop"]},
        {"transforms": [SCALE | {"sise": 1}]},
        {"sampler": "to_tensor"},
        {"shufle": 1},
    ):
        assert not validator.is_valid(plain | wrong)


@pytest.mark.parametrize("name", ["val", "Valid", "test_2", "ValSet", "train_eval", "holdout"])
def test_an_evaluation_split_inherits_neither_resampling_nor_mixing(photos, name):
    splits = {"train": {"fraction": 0.5}, name: {"fraction": 0.5}}
    mixing = {"collate": {"type": "mixup", "num_classes": 3}, "splits": splits}
    for sampler in ({"type": "weighted", "balanced": True}, {"type": "random", "num_samples": 30}):
        spec = folder_spec(photos, sampler=sampler, **mixing)
        batches = list(registry.build(spec, split=name))
        paths = [path for batch in batches for path in batch["path"]]
        assert len(paths) == len(set(paths)) == 12
        assert batches[0]["label"].ndim == 1
        assert registry.build(spec, split="train").batch(0)["label"].ndim == 2
    splits[name]["sampler"] = sampler
    assert len(registry.build(spec, split=name)) == 6


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        *[
            (name, "random")
            for name in ("Train", "train_labeled", "trainval", "train_val", "pretrain")
        ],
        *[(name, "sequential") for name in ("val", "train_eval", "contest")],
    ],
)
def test_a_split_named_for_training_is_shuffled(name, sampler):
    spec = registry.validate(numbers_spec(4, splits={name: {"fraction": 1}})).spec
    assert spec.splits[name].sampler.type == sampler


def test_a_batch_that_cannot_fit_is_refused_before_it_is_made(photos):
    script = f"""
import resource
from support import assert_mentions, python, folder_spec, refused
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for size, batch_size in ((16384, 512), (3000, 24)):
    stages = ["load_images", dict(type="scale", size=[size, size]), "random_flip", "to_tensor"]
    print(refused(folder_spec({str(photos)!r}, stages, batch_size=batch_size), "batch_size"))
"""
    large, small = python("-c", script).stdout.splitlines()
    assert_mentions(large, "transforms[1]", "77.3 GB")
    assert_mentions(small, "2.6 GB")


def test_habits_from_other_libraries_get_the_right_advice(photos):
    import albumentations as A

    refused(folder_spec(photos, ["load_images", "resize"]), "Did you mean 'scale'")
    nested = {"random_resized_crop": {"size": 64}}
    refused(folder_spec(photos, ["load_images", nested]), "{type: random_resized_crop, size: 64}")
    refused(folder_spec(photos, ["load_images", A.Normalize(), "to_tensor"]), "ToTensorV2")
    refused(
        folder_spec(photos, ["load_images", {"type": "scale", "size": 8}]), "crop", "two numbers"
    )
