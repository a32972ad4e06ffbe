"""Python objects in the wrong place of a spec are told where they belong."""

import pytest
import torch
from support import refused

from batchwright import SpecError, registry

PAIRS = torch.utils.data.TensorDataset(torch.zeros(4, 3, 2, 2), torch.arange(4))


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"dataset": PAIRS}, "dataset=..."),
        ({"sampler": torch.utils.data.RandomSampler(PAIRS)}, "Name a sampler"),
        ({"transforms": torch.nn.Identity()}, "put the callable in a list"),
    ],
)
def test_an_object_in_the_wrong_place(spec, advice):
    refused(spec, advice)


def test_mixing_needs_named_fields():
    refused({"collate": "mixup", "batch_size": 2}, "Add the stage convert_dict", dataset=PAIRS)


def test_to_tensor_after_a_callable_that_makes_tensors(photos):
    stages = ["load_images", lambda image: torch.zeros(3, 2, 2), "to_tensor"]
    refused({"dataset": {"type": "image_folder", "root": photos}, "transforms": stages}, "Remove")


def test_changing_a_nested_stage_names_the_one_that_holds_it(photos):
    stages = ["load_images", {"type": "random_apply", "transforms": ["random_flip"]}]
    spec = {"dataset": {"type": "image_folder", "root": photos}, "transforms": stages}
    with pytest.raises(SpecError, match="random_flip is inside random_apply"):
        registry.build(spec).change_stage("random_flip", p=1)


def test_a_relative_path_without_a_root():
    samples = [{"path": "elsewhere/0.png"}]
    refused({"transforms": ["load_images"]}, "Set this stage's `root`", dataset=samples)


def test_choosing_by_a_field_needs_named_fields():
    refused({"where": {"fold": 0}}, "give its samples as dicts", dataset=PAIRS)
