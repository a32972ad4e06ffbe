import json
import re

import pytest
from PIL import Image
from ruamel.yaml import YAML
from support import noise, write_folder
from typer.testing import CliRunner

from batchwright import registry
from batchwright.cli.cache_forecast import forecast
from batchwright.cli.commands import app

CROP = {"type": "random_resized_crop", "size": 8}
JPEG = "{type: compress, format: jpeg}"
SET = 12 * 600 * 400 * 3


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("wide"), {"a": 6, "b": 6})
    for number, file in enumerate(root.glob("*/*")):
        Image.fromarray(noise(40, 60, seed=number)).resize((600, 400)).save(file, compress_level=0)
    dataset = {"type": "image_folder", "root": str(root)}
    return {"dataset": dataset, "transforms": ["load_images", CROP], "sampler": "random"}


@pytest.mark.parametrize(
    ("share", "lines"),
    [
        (1, []),
        (1 / 3, ["compress"]),
        (1 / 8, ["{type: scale, longest: 400, enlarge: false}", "compress"]),
        (1 / 16, ["{type: scale, longest: 400, enlarge: false}", JPEG]),
        (1 / 100, ["{type: scale, longest: 256, enlarge: false}", JPEG]),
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


@pytest.mark.parametrize(
    ("loading", "share"),
    [
        *((["load_images"], share) for share in (1 / 4, 1 / 6, 1 / 12, 1 / 24)),
        ([{"type": "load_images", "mode": "L"}], 1 / 10),
        ([{"type": "load_images", "mode": "RGBA"}], 1 / 2),
        (["load_images", {"type": "scale", "size": 300}], 1 / 6),
        (["load_images", "compress"], 1 / 8),
    ],
)
def test_the_lines_that_check_prints_make_the_set_fit(spec, tmp_path, loading, share):
    spec = spec | {"transforms": [*loading, CROP], "cache": {"max_size": int(SET * share)}}
    (file := tmp_path / "spec.json").write_text(json.dumps(spec))
    text = CliRunner().invoke(app, ["check", str(file)]).output
    assert "100% would fit" in text
    lines = [YAML(typ="safe").load(it) for it in re.findall(r"- (compress|\{type: .*\})", text)]
    scales = [it for it in lines if "longest" in it]
    added = [loading[0], *scales, *loading[1:], *lines[len(scales) :], CROP]
    for transforms, fits in [(spec["transforms"], False), (added, True)]:
        list(pipeline := registry.build(spec | {"transforms": transforms}))
        assert (pipeline.cache_info().samples == 12) == fits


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
