import json

import numpy as np
import pytest
from PIL import Image
from support import (
    AUGMENT,
    assert_mentions,
    episode_spec,
    folder_spec,
    python,
)

from batchwright import registry


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "list", "schema"])
def test_quick_commands_import_neither_torch_nor_numba(command):
    imported = {
        line.rpartition("|")[2].strip()
        for line in python("-X", "importtime", "-m", "batchwright", command).stderr.splitlines()
    }
    assert "pydantic" in imported
    assert not {"torch", "numba"} & imported


def test_demo(run, tmp_path):
    assert_mentions(run("demo"), "float32 [60, 5, 1, 28, 28]", "episodes/s")
    assert np.asarray(Image.open(tmp_path / "episode.png")).std() > 50


def test_check_explains_the_plan(run, saved, photos, glyphs):
    spec = saved(
        folder_spec(
            photos,
            [*AUGMENT, "roll_dice"],
            splits={"train": {"fraction": 0.75}, "test": {"fraction": 0.25}},
        )
    )
    assert_mentions(
        run("check", spec, "--ignore", "random-evaluation"),
        "train: 18 samples",
        "test: 6 samples",
        "load_images: cached",
        "random_flip: fused",
        "global generators",
    )
    report = json.loads(
        run(
            "check",
            spec,
            "--json",
            "--split",
            "test",
            "--set",
            "transforms[1].size=7",
            "--set",
            "transforms.3.invert=true",
            status=1,
        )
    )
    assert (list(report["splits"]), report["splits"]["test"]["batch"]["image"]) == (
        ["test"],
        "float32 [5, 3, 7, 7]",
    )
    assert "extract_episode: moved first" in run("check", saved(episode_spec(glyphs)))


def test_mistakes_give_a_line_and_no_traceback(run, tmp_path):
    (tmp_path / "bad.yaml").write_text("seed: 0\ntransforms: ['[red]scael\\e']\n".replace("'", '"'))
    printed = run("check", "bad.yaml", status=1)
    assert_mentions(printed, "bad.yaml:2", "[red]scael\\x1b")
    assert json.loads(run("check", "bad.yaml", "--json", status=1)) == {
        "ok": False,
        "errors": [printed.strip()],
        "problems": [],
        "advice": [],
        "splits": {},
    }
    assert "no spec file" in run("preview", "absent.yaml", status=1)
    assert "key=value" in run("check", "bad.yaml", "--set", "seed", status=1)
    assert "position" in run("check", "bad.yaml", "--set", "transforms.4=x", status=1)


def test_preview_undoes_normalisation(run, saved, tmp_path):
    (tmp_path / "data/teal").mkdir(parents=True)
    Image.new("RGB", (30, 20), (10, 150, 140)).save(tmp_path / "data/teal/x.png")
    stages = [*AUGMENT, {"type": "normalize", "mean": [0.4, 0.5, 0.6], "std": 0.1}]
    for collate, options, tiles in (
        ("default", [], 1),
        ("tuple", [], 1),
        ("default", ["--stages"], 5),
    ):
        run(
            "preview",
            saved(folder_spec("data", stages, collate=collate)),
            "--out",
            "sheet.png",
            *options,
        )
        teal = (np.asarray(Image.open(tmp_path / "sheet.png")) == (10, 150, 140)).all(-1)
        assert np.count_nonzero(np.diff(teal.any(0).astype(int)) == 1) == tiles
    assert registry.build(folder_spec("data"))._repr_png_().startswith(b"\x89PNG")
    assert "no image" in run("preview", saved(folder_spec("data", [])), status=1)


def test_profile_and_a_local_plugin(run, saved, photos, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import time, batchwright as bw\n@bw.transform\ndef nap(sample):\n    "
        "time.sleep(0.01)\n    return sample\n"
    )
    spec = saved(folder_spec(photos, [*AUGMENT, "nap"]))
    report = json.loads(run("profile", spec, "--plugin", "mine.py", "--seconds", "0.5", "--json"))
    assert report["milliseconds_per_step"]["nap"] >= 40
    assert report["bottleneck"] in report["milliseconds_per_step"]
    assert report["cache_hit_rate"] > 0
    assert report["first_pass_milliseconds_per_step"]["load_images"] > 0
    assert "read from the cache" not in report["first_pass_milliseconds_per_step"]
    assert_mentions(run("profile", spec, "--seconds", "0.1"), "steps/s", "peak memory", "nap")
    assert "a transform from local" in run("list", "nap")
    assert "no Python file" in run("list", "--plugin", "absent.py", status=1)


def test_list(run):
    assert_mentions(run("list"), "image_folder", "n_way, n_episodes", "batchwright")
    crop = run("list", "random_resized_crop")
    assert_mentions(crop, "integer or [integer, integer]", "required", '"bilinear"')
    assert "Did you mean 'scale'" in run("list", "scael", status=1)


def test_cache_commands(run, saved, photos, tmp_path):
    spec = saved(folder_spec(photos))
    assert "no cache folder" in run("cache", "fill", spec, status=1)
    assert "100% of 24 samples" in run("cache", "fill", spec, "--set", "cache.dir=store")
    (tmp_path / "store/mine.cache").write_text("keep")
    (tmp_path / f"store/batchwright-{'0' * 32}.cache").symlink_to("mine.cache")
    assert [entry["samples"] for entry in json.loads(run("cache", "show", "store", "--json"))] == [
        24
    ]
    assert "24 samples" in run("cache", "show", "store")
    assert "Deleted 1" in run("cache", "clear", "store")
    assert [file.read_text() for file in (tmp_path / "store").iterdir()] == ["keep", "keep"]


@pytest.mark.parametrize(
    "command", ["check", "preview", "profile --seconds 0.01", "cache fill --set cache.dir=store"]
)
def test_a_spec_is_validated_once(run, saved, photos, monkeypatch, command):
    calls, read = [], registry.read_recipes
    monkeypatch.setattr(registry, "read_recipes", lambda *given: calls.append(1) or read(*given))
    splits = {"train": {"fraction": 0.5}, "train_more": {"fraction": 0.5}}
    run(*command.split(), saved(folder_spec(photos, splits=splits)))
    assert len(calls) == 1
