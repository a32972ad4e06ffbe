import pytest
from cache_support import VALUES, inline, is_complete, on_disk
from support import assert_same, epochs, folder_spec, numbers_spec

SCALE = {"type": "scale", "size": [8, 8]}
RECODE = {"type": "map_label", "mapping": {"0": 2, "1": 1, "2": 0}}


@pytest.mark.parametrize(
    "stage",
    [{"type": "featurise", "kind": kind} for kind in VALUES]
    + [{"type": "embed", "library": library} for library in ("numpy", "torch")],
    ids=lambda stage: list(stage.values())[1],
)
def test_any_array_comes_back_as_it_was(stage, tmp_path):
    spec = numbers_spec(23, transforms=[stage], batch_size=6, sampler="random", collate="as_given")
    expected = epochs(inline(spec | {"cache": False}))
    for cache in ("auto", {"max_size": 1100}, {"dir": tmp_path}, {"dir": tmp_path}):
        pipeline = inline(spec | {"cache": cache})
        assert_same(epochs(pipeline), expected)
    if stage.get("kind") not in ("mixed", "tuple"):
        assert pipeline.cache_info().misses == 0


def test_a_batch_may_be_changed_without_harm_to_the_cache():
    stages = [{"type": "featurise", "kind": "floats"}]
    pipeline = inline(numbers_spec(4, transforms=stages, batch_size=4, collate="as_given"))
    for _ in range(3):
        feature = pipeline.batch(0)["feature"][1]
        assert_same(feature, VALUES["floats"](1))
        feature += 1


@pytest.mark.parametrize(
    ("stages", "budget", "cached"),
    [
        ([RECODE, SCALE, "to_tensor"], "1MB", "load_images, map_label, scale"),
        ([SCALE, "to_tensor", {"type": "one_hot", "num_classes": 3}], "1MB", "load_images, scale"),
        ([SCALE, "to_tensor", "whiten"], "1MB", "load_images, scale, to_tensor, whiten"),
        ([SCALE, "to_tensor", "whiten"], "12kB", "load_images, scale"),
    ],
)
def test_the_prefix(photos, stages, budget, cached):
    spec = folder_spec(photos, ["load_images", *stages], cache={"max_size": budget})
    pipeline = inline(spec)
    assert_same(epochs(pipeline), epochs(inline(spec | {"cache": False})))
    assert pipeline.plan.cached.name == f"cached({cached})"
    assert is_complete(pipeline)


@pytest.mark.parametrize("middle", [[], ["negate"], [RECODE], ["negate", RECODE]])
def test_plugins_get_the_same_kinds_of_column(photos, tmp_path, middle):
    spec = on_disk(photos, tmp_path, ["load_images", *middle, SCALE, "note_kinds"])
    kinds = {
        kinds
        for cache in (False, "auto", {"max_size": 3000}, spec["cache"], spec["cache"])
        for size in (1, 24)
        for batches in epochs(inline(spec | {"cache": cache, "batch_size": size}))
        for batch in batches
        for kinds in batch["kinds"]
    }
    assert len(kinds) == 1
    assert "image:Images" in kinds.pop()
