import hashlib
import json
import shutil
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import pytest
import torch
from scipy import stats
from support import episode_spec, epochs, refused, write_folder

from batchwright import DataError, plugins, registry

FIRST_SPEC = """\
seed: 0
dataset: {type: class_list, path: train.txt, root: data}
transforms:
  - {type: convert_dict, key: class}
  - {type: load_images, mode: L}
  - {type: rotate, degrees: from_class}
  - {type: scale, size: [28, 28], interpolation: nearest}
  - {type: to_tensor, invert: true}
  - {type: extract_episode, n_support: 5, n_query: 5}
sampler: {type: episodic, n_way: 60, n_episodes: 100}
"""


@pytest.mark.slow
def test_the_five_stage_spec(data, omniglot_tree):
    shutil.copyfile(data / "omniglot/splits/vinyals/train.txt", omniglot_tree.parent / "train.txt")
    (spec := omniglot_tree.parent / "spec.yaml").write_text(FIRST_SPEC)
    pipeline = registry.build(spec)
    shapes = {
        tuple((field, getattr(value, "shape", len(value))) for field, value in batch.items())
        for batch in pipeline
    }
    images, labels = (60, 5, 1, 28, 28), (60, 5)
    assert shapes == {
        (("class", 60), ("xs", images), ("xq", images), ("ys", labels), ("yq", labels))
    }
    assert (len(pipeline), len(pipeline.classes)) == (100, 4112)


def test_pixels_match_the_reference_bit_for_bit(data, omniglot_tree, tmp_path):
    expected = json.loads((data / "omniglot/expected.json").read_text())
    (tmp_path / "four.txt").write_text("\n".join(expected))
    spec = episode_spec(tmp_path / "four.txt")
    spec["dataset"]["root"] = omniglot_tree
    spec["transforms"][-1]["n_query"] = -1
    batch = registry.build(spec).batch(0)
    assert sorted(batch["class"]) == sorted(expected)
    for way, name in enumerate(batch["class"]):
        paths = batch["path_s"][way] + batch["path_q"][way]
        images = torch.cat([batch["xs"][way], batch["xq"][way]])[
            [paths.index(path) for path in sorted(paths)]
        ]
        assert images.sum() == expected[name]["ink_pixels"]
        assert hashlib.sha256(images.byte().numpy()).hexdigest() == expected[name]["sha256"]


@pytest.mark.parametrize("split", ["train", "val", "trainval", "test"])
def test_classes_equal_the_published_lists(data, split):
    dataset = plugins.omniglot(root=str(data / "omniglot"), split=split)
    assert dataset.classes == (data / f"omniglot/splits/vinyals/{split}.txt").read_text().split()
    assert len(dataset) == 20 * len(dataset.classes)


def test_archives_and_an_unpacked_tree_give_the_same_episodes(data, omniglot_tree):
    zipped, unpacked = (
        registry.build(
            episode_spec(None, dataset={"type": "omniglot", "root": root, "split": "test"})
        ).batch(3, epoch=2)
        for root in (data / "omniglot", omniglot_tree)
    )
    assert zipped["class"] == unpacked["class"]
    assert torch.equal(zipped["xq"], unpacked["xq"])


@pytest.fixture
def server(data):
    handler = partial(SimpleHTTPRequestHandler, directory=data / "omniglot")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download(data, server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    dataset = {"type": "omniglot", "root": tmp_path / "new", "split": "val", "url": server}
    refused({"dataset": dataset}, "download: true", kind=DataError)
    dataset["download"] = True
    # The test data is repacked, so it fails the official checksums until they are replaced.
    refused({"dataset": dataset}, "checksum", kind=DataError)
    refused({"dataset": dataset | {"url": f"{server}/absent"}}, "404", kind=DataError)
    assert not list((tmp_path / "new").iterdir())
    sums = {
        file.stem: hashlib.md5(file.read_bytes()).hexdigest()
        for file in (data / "omniglot").glob("*.zip")
    }
    monkeypatch.setattr(import_module("batchwright.plugins.datasets.omniglot"), "ARCHIVES", sums)
    assert len(registry.build({"dataset": dataset}).classes) == 688
    assert sorted(file.stem for file in (tmp_path / "new").iterdir()) == sorted(sums)
    assert "images_evaluation.zip" in capsys.readouterr().err
    assert len(registry.build({"dataset": dataset | {"url": f"{server}/absent"}}).classes) == 688


def test_500_episodes_are_fair(glyphs):
    ways, supports = Counter(), Counter()
    for batch in registry.build(episode_spec(glyphs, n_episodes=500)):
        assert len(set(batch["class"])) == 4
        assert batch["ys"].tolist() == [[way] * 2 for way in range(4)]
        ways.update(enumerate(batch["class"]))
        for name, support, query in zip(
            batch["class"], batch["path_s"], batch["path_q"], strict=True
        ):
            assert len({*support, *query}) == 5
            assert all(name.rpartition("/")[0] in path for path in support + query)
            supports.update(support)
    assert (len(ways), len(supports)) == (4 * 24, 48)
    assert stats.chisquare(list(ways.values())).pvalue > 0.001
    assert stats.chisquare(list(supports.values())).pvalue > 0.001


def test_fixed_episodes_repeat_and_others_do_not(glyphs):
    for fixed in (True, False):
        spec = episode_spec(glyphs)
        spec["sampler"]["fixed"] = fixed
        spec["transforms"].insert(4, "random_flip")
        first, second = epochs(registry.build(spec))
        assert torch.equal(first[0]["xs"], second[0]["xs"]) == fixed


def test_batches_of_episodes_and_flat_episodes(glyphs):
    single = list(registry.build(episode_spec(glyphs)))
    stacked = list(registry.build(episode_spec(glyphs, batch_size=2)))
    assert [len(batch["class"]) for batch in stacked] == [2, 2, 1]
    assert torch.equal(stacked[1]["xs"], torch.stack([single[2]["xs"], single[3]["xs"]]))
    flat = registry.build(episode_spec(glyphs, collate="flat_episode")).batch(0)
    assert torch.equal(flat["xq"], single[0]["xq"].reshape(12, 1, 28, 28))
    assert flat["ys"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_classes_that_cannot_fill_an_episode(tmp_path):
    write_folder(tmp_path, {"big": 12, "tiny": 3, "other": 10})
    extract = {"type": "extract_episode", "n_support": 5, "n_query": 5}
    spec = episode_spec(
        None,
        2,
        dataset={"type": "image_folder", "root": tmp_path},
        transforms=["load_images", extract],
    )
    refused(spec, "'tiny' has 3", "transforms[1]")
    refused(
        spec | {"sampler": {"type": "episodic", "n_way": 4}}, "only 3 classes", "big, other, tiny"
    )
    refused(spec | {"transforms": ["load_images"]}, "extract_episode")
    refused(
        spec | {"transforms": ["load_images", extract | {"n_support": 1, "n_query": -1}]},
        "one size",
        "'other' has 10",
    )
    refused(spec | {"transforms": [extract | {"n_support": 1, "n_query": 1}]}, "load_images")


def test_a_class_list_with_mistakes(glyphs, tmp_path):
    spec = episode_spec(
        None, dataset={"type": "class_list", "path": tmp_path / "list.txt", "root": glyphs.parent}
    )
    (tmp_path / "list.txt").write_text(
        "Doodle\\character01\\rot000\r\n\r\nDoodle/absent/rot000\r\nDoodle/gone\r\n"
    )
    refused(spec, "list.txt:3", "Doodle/absent", "1 more")
    (tmp_path / "list.txt").write_text("Doodle/character01\nDoodle/character01\n")
    refused(spec, "list.txt:2", "line 1")
