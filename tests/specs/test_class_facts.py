"""A plugin declares groups and variants of classes, as the built-ins do."""

import pickle

import pytest
from support import refused, write_image

import batchwright as bw
from batchwright import registry

PLUGIN = """
import batchwright as bw

@bw.hookimpl
def batchwright_components():
    return []

@bw.hookimpl
def batchwright_classes(classes):
    mirrored = {name: "mirrored" for name in classes if name.endswith("-mirrored")}
    groups = {"pets": ["dog", "cat"], "birds": ["emu", "hen"]}
    return "all" if "odd" in classes else bw.ClassFacts(groups, mirrored)
"""


@pytest.fixture
def install(tmp_path, monkeypatch, rediscover):
    def install():
        (info := tmp_path / "zoo-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: zoo\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[batchwright]\nmain = zoo\n")
        (tmp_path / "zoo.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(tmp_path)
        rediscover()

    return install


def choosing(wanted, names=("cat", "dog", "emu")):
    return {"dataset": {"type": "arrays", "tensors": {"label": list(names)}}, "classes": [wanted]}


def test_a_group_stands_for_its_classes_if_all_are_there(install):
    refused(choosing("pets"), "no class 'pets'")
    install()
    assert pickle.loads(pickle.dumps(registry.build(choosing("pets")))).classes == ["dog", "cat"]
    refused(choosing("birds"), "no class 'birds'")
    refused(choosing("odd", ["odd"]), "batchwright_classes of zoo", "ClassFacts")


def test_variants_may_share_their_files_in_episodes(install, tmp_path):
    files = [str(write_image(tmp_path / f"{it}.png")) for it in range(2)]
    table = bw.Table({"path": files * 2, "label": ["cat"] * 2 + ["cat-mirrored"] * 2})
    extract = {"type": "extract_episode", "n_support": 1, "n_query": 1}
    spec = {
        "sampler": {"type": "episodic", "n_way": 2},
        "transforms": ["load_images", "to_tensor", extract],
    }
    refused(spec, "also in another class", dataset=table)
    install()
    assert sorted(registry.build(spec, dataset=table).batch(0)["class"]) == table.classes
