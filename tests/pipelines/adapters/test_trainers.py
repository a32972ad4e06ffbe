"""Each real trainer through its whole life. The scenarios are in tests/jobs."""

import json
from functools import cache

import pytest
from support import REPOSITORY, python, torchrun

pytestmark = pytest.mark.slow

ON_BOTH = [
    "lightning.whole_life",
    "lightning.another_number_of_steps",
    "fabric.whole_life",
    "accelerate.whole_life",
    "accelerate.prepared_loaders",
    "huggingface.whole_life",
    "huggingface.mixup",
    "huggingface.plain_trainer",
    "huggingface.labels_for_each_object",
    "during.fabric",
    "during.accelerate",
    "during.huggingface",
]
BY_RANKS = {
    1: [
        *ON_BOTH,
        "lightning.counted_in_steps",
        "lightning.under_its_other_name",
        "lightning.overfit_batches",
        "lightning.a_users_callback_sets_the_epoch",
        "lightning.short_and_long",
        "huggingface.usual_names",
    ],
    2: [
        *ON_BOTH,
        "lightning.whole_life_with_workers",
        "lightning.peeks_and_short_epochs",
        "lightning.tensor_parallel",
        "huggingface.tensor_parallel",
    ],
}


def test_a_lightning_job_without_a_pipeline_imports_none():
    result = python(REPOSITORY / "tests/jobs/without_a_pipeline.py")
    assert result.stdout.split() == ["batchwright", "batchwright.lightning"]


@pytest.fixture(scope="module")
def failures_on(tmp_path_factory):
    @cache
    def run(ranks):
        folder = tmp_path_factory.mktemp("trainers")
        job = REPOSITORY / "tests/jobs/trainers.py", folder, *BY_RANKS[ranks]
        if ranks == 1:
            python(*job, cwd=folder)
        else:
            torchrun(ranks, *job, cwd=folder)
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]

    return run


@pytest.mark.parametrize(
    ("ranks", "scenario"), [(ranks, name) for ranks, names in BY_RANKS.items() for name in names]
)
def test_trainer(failures_on, ranks, scenario):
    for failures in failures_on(ranks):
        assert failures[scenario] is None, failures[scenario]
