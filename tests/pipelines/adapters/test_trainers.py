"""Each real trainer through its whole life. The scenarios are in tests/jobs."""

import json

import pytest
from support import REPOSITORY, python, torchrun

pytestmark = pytest.mark.slow

SCENARIOS = [
    "lightning.whole_life",
    "lightning.whole_life_with_workers",
    "lightning.another_number_of_steps",
    "lightning.counted_in_steps",
    "lightning.under_its_other_name",
    "lightning.overfit_batches",
    "lightning.a_users_callback_sets_the_epoch",
    "lightning.short_and_long",
    "lightning.peeks_and_short_epochs",
    "fabric.whole_life",
    "accelerate.whole_life",
    "accelerate.prepared_loaders",
    "huggingface.whole_life",
    "huggingface.usual_names",
    "huggingface.mixup",
    "huggingface.tensor_parallel",
    "huggingface.plain_trainer",
]


def test_a_lightning_job_without_a_pipeline_imports_none():
    result = python(REPOSITORY / "tests/jobs/without_a_pipeline.py")
    assert result.stdout.split() == ["batchwright", "batchwright.lightning"]


@pytest.fixture(scope="module", params=[1, 2], ids=["one-rank", "two-ranks"])
def failures(request, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("trainers"), request.param
    job = REPOSITORY / "tests/jobs/trainers.py", folder, *SCENARIOS
    if ranks == 1:
        python(*job, cwd=folder)
    else:
        torchrun(ranks, *job, cwd=folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_trainer(failures, scenario):
    for rank in failures:
        assert rank[scenario] is None, rank[scenario]
