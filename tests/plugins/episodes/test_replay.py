"""`batchwright export` writes episodes, and the sampler `replay` gives them back."""

import json
import shutil

import numpy as np
import pytest
from episode_support import IMBALANCED, META_DATASET, image_spec, row_spec
from oracle import plain_epoch
from PIL import Image
from support import assert_same, episode_spec, refused, write_image
from typer.testing import CliRunner

import batchwright as bw
from batchwright import SpecError, registry
from batchwright.cli import app
from batchwright.pipelines.planning.listing import list_episodes

EVEN = {"n_support": 2, "n_query": 1}
GOOD = {"classes": ["a", "b"], "support": [["a/000.png"], ["b/000.png"]]}
GOOD["query"] = [["a/001.png"], ["b/002.png"]]


def export(spec, folder, *options):
    (folder / "spec.json").write_text(json.dumps(spec, default=str))
    arguments = ["export", str(folder / "spec.json"), "--out", str(folder / "list.jsonl")]
    CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)
    return folder / "list.jsonl"


def written(folder, *episodes):
    lines = [it if isinstance(it, str) else json.dumps(it) for it in episodes]
    (folder / "list.jsonl").write_text("\n".join(lines), encoding="utf-8")
    return folder / "list.jsonl"


def replaying(spec, path):
    return spec | {"sampler": {"type": "replay", "path": path}}


def pixels(episodes):
    return [{key: it for key, it in episode.items() if "path" not in key} for episode in episodes]


@pytest.mark.parametrize("counts", [EVEN, META_DATASET, IMBALANCED])
def test_episodes_replay_bit_for_bit_from_another_folder(uneven, tmp_path, counts):
    spec = image_spec(uneven, counts)
    path = export(spec, tmp_path)
    assert str(uneven.parent) not in path.read_text()
    moved = shutil.copytree(uneven, tmp_path / "moved")
    write_image(moved / "g/000.png")  # Other classes change nothing.
    for stated in ({}, counts):
        again = replaying(image_spec(moved, stated), path)
        pipeline = registry.build(again)
        assert_same(pixels(pipeline), pixels(registry.build(spec)))
    assert_same(list(pipeline), plain_epoch(again, 1))


def test_export_lists_an_epoch_without_reading_an_image(uneven, tmp_path):
    root = shutil.copytree(uneven, tmp_path / "data")
    spec = image_spec(root, EVEN, n_way=3, batch_size=2, collate="default")
    expected = registry.build(spec).batch(1, epoch=3)
    for file in root.glob("*/*"):
        file.write_bytes(b"")
    *_, last = lines = export(spec, tmp_path, "--epoch", "3").read_text().splitlines()
    assert len(lines) == 4
    assert json.loads(last) == {
        "classes": expected["class"][1],
        **{
            role: [[it.removeprefix(f"{root}/") for it in row] for row in expected[field][1]]
            for role, field in (("support", "path_s"), ("query", "path_q"))
        },
    }
    with pytest.raises(SpecError, match="exists already"):
        export(spec, tmp_path)


def test_export_needs_episodes(uneven, tmp_path):
    with pytest.raises(SpecError, match="draws no episodes"):
        export({"dataset": image_spec(uneven)["dataset"]}, tmp_path)
    assert not (tmp_path / "list.jsonl").exists()


def test_examples_without_files_are_named_by_row(tmp_path):
    spec = row_spec([5, 9, 7], META_DATASET, n_way=2, n_episodes=3)
    listed, episodes = list(list_episodes(registry.validate(spec), None, 0)), registry.build(spec)
    assert np.concatenate(listed[2]["query"]).tolist() == episodes.batch(2)["xq"].tolist()
    assert_same(list(registry.build(replaying(spec, written(tmp_path, *listed)))), list(episodes))


def test_rotations_replay_on_workers_and_ranks_and_resume(glyphs, tmp_path):
    spec = episode_spec(glyphs, n_episodes=6)
    expected, again = list(registry.build(spec)), replaying(spec, export(spec, tmp_path))
    assert_same(list(registry.build(again).dataloader(num_workers=2)), expected)
    stopped, resumed = registry.build(again), registry.build(again, rank=1, world_size=2)
    list(stopped.steps(2))
    resumed.load_state_dict(stopped.state_dict())
    assert_same(list(resumed), expected[3::2])
    alone = {"type": "episode_list", "path": tmp_path / "list.jsonl", "root": glyphs.parent}
    assert_same(list(registry.build(again | {"dataset": alone})), expected)


def test_a_state_is_refused_once_the_list_names_other_files(uneven, tmp_path):
    spec = replaying(image_spec(uneven, {}), written(tmp_path, GOOD))
    state = registry.build(spec).state_dict()
    written(tmp_path, GOOD | {"query": [["a/002.png"], ["b/002.png"]]})
    with pytest.raises(SpecError, match="the order"):
        registry.build(spec).load_state_dict(state)


def test_one_shot_runs_need_only_their_list(tmp_path):
    """Laid out as Lake's are: no folder or file name tells a test image's class."""
    names = [f"run{run}/class{at}" for run in (1, 2) for at in (1, 2, 3)]
    support = [[name.replace("/", "/training/") + ".png"] for name in names]
    query = [[f"run{run}/test/item{at}.png"] for run in (1, 2) for at in (3, 1, 2)]
    for seed, (file,) in enumerate(support + query):
        write_image(tmp_path / file, seed=seed)
    runs = [
        {"classes": names[part], "support": support[part], "query": query[part]}
        for part in (slice(0, 3), slice(3, 6))
    ]
    path = written(tmp_path, *runs)
    spec = {
        "dataset": {"type": "episode_list", "path": path},
        "transforms": ["load_images", "extract_episode"],
    }
    _, second = registry.build(replaying(spec, path))
    assert second["class"] == names[3:]
    assert second["yq"].tolist() == [[0], [1], [2]]
    assert np.array_equal(second["xq"][0, 0], Image.open(tmp_path / "run2/test/item3.png"))
    written(tmp_path, runs[0], runs[0] | {"classes": names[3:]})
    refused(replaying(spec, path), "list.jsonl:2", "on line 1")


def test_an_accent_may_be_in_either_unicode_form(uneven, tmp_path):
    forms = ["caf\u00e9", "cafe\u0301"]
    path = written(tmp_path, *[GOOD | {"classes": [name, "b"]} for name in forms])
    spec = image_spec(uneven, {}, dataset={"type": "episode_list", "path": path, "root": uneven})
    assert [it["class"][0] for it in registry.build(replaying(spec, path))] == [forms[0]] * 2


@pytest.mark.parametrize("file", ["/home/other/data/a/001.png", "a\\001.png", "./001.png"])
def test_a_path_is_matched_by_its_end(uneven, tmp_path, file):
    path = written(tmp_path, GOOD | {"query": [[file], []]})
    episode = registry.build(replaying(image_spec(uneven, {}), path)).batch(0)
    assert episode["path_q"] == [str(uneven / "a/001.png")]


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ('{"classes": ["a"], "supp', "a line of its own"),
        ({"classes": ["a"], "support": [["a/000.png"]], "queries": [[]]}, "query: Field required"),
        (GOOD | {"classes": ["a"]}, "one list for each"),
        (GOOD | {"classes": ["a", "a"]}, "a class twice"),
        (GOOD | {"classes": ["a", "z"]}, "no class 'z'"),
        (GOOD | {"support": [["a/000.png"], []]}, "needs a support example"),
        (GOOD | {"query": [[], []]}, "some have none"),
        (GOOD | {"query": [["000.png"], []]}, "a/000.png is listed twice"),
        (GOOD | {"query": [["b/001.png"], []]}, "no example 'b/001.png'"),
        (GOOD | {"query": [[1], []]}, "no example 1"),
    ],
)
def test_a_faulty_line_is_named(uneven, tmp_path, line, part):
    path = written(tmp_path, GOOD, "", line)
    refused(replaying(image_spec(uneven, {}), path), "list.jsonl:3", part)


def test_the_stages_must_take_what_is_listed(uneven, tmp_path):
    path = written(tmp_path, *[GOOD] * 40, GOOD | {"query": [["a/001.png"], []]})
    refused(replaying(image_spec(uneven, EVEN), path), "n_support is 2", "lists 1")
    refused(replaying(image_spec(uneven, {}, collate="default"), path), "flat_episode")
    refused(replaying(image_spec(uneven, {}, ["drop_one"]), path), "would draw others")


def test_a_listed_file_is_never_skipped(uneven, tmp_path):
    root = shutil.copytree(uneven, tmp_path / "data")
    (root / "b/002.png").write_bytes(b"no picture")
    spec = image_spec(root, {}, loader={"on_error": "skip"})
    refused(replaying(spec, written(tmp_path, GOOD)), "b/002.png")


def test_only_a_declared_role_is_exported(uneven):
    @bw.transform(picks=True, per_image=False)
    def first(classes, *, rng):
        return [bw.Pick(rng.choose(classes["size"], 1), {"xs": "image"})]

    spec = image_spec(uneven, EVEN) | {"transforms": ["load_images", first]}
    with pytest.raises(SpecError, match="Give each Pick the role"):
        list(list_episodes(registry.validate(spec), None, 0))
