"""The detection recipes among the examples, on real pictures."""

import pytest
from support import REPOSITORY, assert_same

from batchwright import registry


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["yolo", "rt_detr", "faster_rcnn"])
def test_a_recipe_with_masks_resumes_in_workers_without_a_cache(data, recipe):
    spec = registry.validate(REPOSITORY / f"examples/recipes/{recipe}.yaml").spec.model_dump()
    files = {"path": data / "coco/annotations/instances.json", "root": data / "coco/images"}
    spec |= {"dataset": {"type": "coco", **files, "load": ["masks"]}, "batch_size": 4}
    first = registry.build(spec | {"loader": {"workers": 0}})
    first.set_epoch(89, 4)
    with registry.build(spec | {"cache": False, "loader": {"workers": 2}}) as second:
        second.load_state_dict(first.state_dict())
        assert_same(list(second.steps(5)), list(first.steps(5)))
