import json

import pytest
from PIL import Image
from support import write_folder
from typer.testing import CliRunner

from batchwright import registry
from batchwright.cli.commands import app
from batchwright.inspection.cache_forecast import forecast

CROP = {"type": "random_resized_crop", "size": 8}
SET = 12 * 600 * 400 * 3


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("wide"), {"a": 6, "b": 6})
    for number, file in enumerate(root.glob("*/*")):
        Image.new("RGB", (600, 400), number).save(file)
    dataset = {"type": "image_folder", "root": str(root)}
    return {"dataset": dataset, "transforms": ["load_images", CROP], "sampler": "random"}


@pytest.mark.parametrize(
    ("share", "lines"),
    [
        (1, []),
        (1 / 3, ["compress"]),
        (1 / 8, ["{type: scale, longest: 400, enlarge: false}", "compress"]),
        (1 / 100, ["{type: scale, longest: 256, enlarge: false}", "compress"]),
    ],
)
def test_the_mildest_lines_that_make_the_set_fit(spec, share, lines):
    found = forecast(registry.build(spec), ranks=8, memory=int(4 * SET * share))
    assert (found["bytes"], found["lines_to_add"]) == (SET, lines)
    assert found["share_in_memory"] == pytest.approx(share)
    assert (found["share_in_memory_then"] == 1) == (share > 1 / 100)


def test_the_forecast_is_what_then_happens(spec):
    list(pipeline := registry.build(spec | {"cache": {"max_size": SET // 2 + 9999}}))
    assert pipeline.cache_info().samples == int(12 * forecast(pipeline)["share_in_memory"]) == 6


def test_ranks_that_cannot_share_split_the_budget(spec):
    pipeline = registry.build(spec | {"transforms": ["load_images", "negate", CROP]})
    found = forecast(pipeline, ranks=8, memory=4 * SET)
    assert found["share_in_memory"] == 1 / 8
    assert "negate declares no version" in found["why_not_shared"]


@pytest.mark.parametrize("command", [["check"], ["profile", "--seconds", "0.01"]])
def test_both_commands_print_it(spec, tmp_path, command):
    (file := tmp_path / "spec.json").write_text(json.dumps(spec))
    options = [*command, str(file), "--ranks", "8", "--memory", "12MB"]
    text = " ".join(CliRunner().invoke(app, options).output.split())
    assert "34% fits in 3.0 MB of memory for 8 ranks" in text
    assert "- compress" in text
