"""State that earlier releases saved. Only the release that saved a fixture may record it again."""

import json

import numpy as np
import pytest
import recorded_cases
import released_cases
from support import FIXTURES, write_folder

from batchwright import SpecError, registry
from batchwright.glyphs import draw_alphabet

STORED = json.loads((FIXTURES / "states-1.json").read_text())


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The data that the states were saved on."""
    folder = tmp_path_factory.mktemp("released")
    write_folder(folder / "photos", dict.fromkeys("abc", 8), size=None)
    write_folder(folder / "seen", dict.fromkeys("bdfh", 4))
    write_folder(folder / "unseen", dict.fromkeys("aceg", 4), first_seed=50)
    (folder / "glyphs").mkdir()
    draw_alphabet(folder / "glyphs", characters=6, writers=8)
    return recorded_cases.write_data(folder)


RECORDED = {
    (version, name): stored
    for version in (1, 2)
    for name, stored in json.loads((FIXTURES / f"recorded-{version}.json").read_text()).items()
}
DREW_UNLABELLED = [(1, "weighted on arrays with -1"), (1, "pk on arrays with -1")]


MOVED = [it for it in RECORDED if it[1] in recorded_cases.MOVED]
UNCHANGED = [it for it in RECORDED if it not in DREW_UNLABELLED + MOVED]


@pytest.mark.parametrize(("version", "name"), MOVED)
def test_where_rows_moved_the_old_ones_can_be_listed(desk, tmp_path, monkeypatch, version, name):
    monkeypatch.chdir(desk)
    stored = RECORDED[version, name]
    with pytest.raises(SpecError, match=r"now stratified.*`rows`"):
        recorded_cases.build(name).load_state_dict(stored["state"])
    for split, rows in stored["rows"].items():
        np.savetxt(tmp_path / split, rows, "%d")
    splits = {split: {"rows": tmp_path / split} for split in stored["rows"]}
    pipeline = recorded_cases.build(name, splits=splits, folds=None)
    pipeline.load_state_dict(stored["state"])
    assert recorded_cases.delivered(pipeline) == stored["remaining"] != []


@pytest.mark.parametrize(("version", "name"), DREW_UNLABELLED)
def test_a_sampler_that_drew_unlabelled_samples_goes_on_without(desk, monkeypatch, version, name):
    monkeypatch.chdir(desk)
    state, pipeline = RECORDED[version, name]["state"], recorded_cases.build(name)
    pipeline.set_epoch(1)
    whole = recorded_cases.delivered(pipeline)
    pipeline.load_state_dict(state)
    assert recorded_cases.delivered(pipeline) == whole[1:]
    assert "-1" not in "".join(whole)
    pipeline.load_state_dict(state | {"offset": {"weighted": 35, "pk": 5}[state["sampler"]]})
    assert len(list(pipeline)) <= 1  # The old epoch was longer.
    assert pipeline.state_dict()["epoch"] == 2
    other = recorded_cases.CASES[name]["sampler"] | (
        {"k": 2} if state["sampler"] == "pk" else {"num_samples": 30}
    )
    changed = recorded_cases.build(name, sampler=other, batch_size=None)
    with pytest.raises(SpecError, match="the order"):
        changed.load_state_dict(state)


@pytest.mark.parametrize(("version", "name"), UNCHANGED)
def test_a_recorded_state_resumes_with_the_same_spec(desk, monkeypatch, version, name):
    monkeypatch.chdir(desk)
    stored, pipeline = RECORDED[version, name], recorded_cases.build(name)
    pipeline.load_state_dict(stored["state"])
    drawn, expected = recorded_cases.delivered(pipeline), stored["remaining"]
    if (version, name) == (1, "fractions by class"):  # That release left gaps in the labels.
        drawn, expected = ([it.partition("|")[0] for it in own] for own in (drawn, expected))
    assert drawn == expected != []


@pytest.mark.parametrize("name", STORED)
def test_a_state_of_format_1_resumes(desk, monkeypatch, name):
    monkeypatch.chdir(desk)
    stored = STORED[name]
    pipeline = registry.build(stored["spec"], split=stored["split"])
    pipeline.load_state_dict(stored["state"])
    drawn = [
        batch.get("class") or [path.removeprefix(f"{desk}/") for path in batch["path"]]
        for batch in pipeline
    ]
    assert drawn == stored["remaining"]


OF_LABELS = json.loads((FIXTURES / "states-1-labels.json").read_text())
OF_HUGGING_FACE = json.loads((FIXTURES / "states-1-hugging-face.json").read_text())


def resumed(stored, *arguments, **spec):
    pipeline = released_cases.pipeline_of(*arguments, **spec)
    pipeline.load_state_dict(stored["state"])
    return list(pipeline)


@pytest.mark.parametrize("name", OF_LABELS)
def test_it_resumes_whatever_the_labels_were(name):
    case, _, is_fraction = name.partition(", ")
    stored, data = OF_LABELS[name], released_cases.cases()[case]
    fraction, upgrade = 0.75 if is_fraction else None, {}
    # The release did not find these labels, or trusted wrong ones, so its fractions had other rows.
    unstratified = ("table of", "object with _labels", "Subset", "ConcatDataset")
    if fraction and case.startswith((*unstratified, "object that disagrees")):
        with pytest.raises(SpecError, match="now stratified"):
            resumed(stored, data, fraction)
        if case.startswith(unstratified):
            upgrade = {"stratify": False}
        else:
            data.labels = data.given
    assert resumed(stored, data, fraction, **upgrade) == stored["remaining"]


@pytest.mark.parametrize(("name", "fraction"), [("whole", None), ("a fraction", 0.75)])
def test_it_resumes_on_a_hugging_face_dataset_that_is_now_a_table(tmp_path, name, fraction):
    stored, data = OF_HUGGING_FACE[name], released_cases.hugging_face(tmp_path)
    spec = {"transforms": ["load_images"]} | ({"stratify": False} if fraction else {})
    assert resumed(stored, data, fraction, **spec) == stored["remaining"]


def test_it_is_refused_by_other_data():
    other = released_cases.arrays(id=released_cases.IDS + 1, label=released_cases.PARTLY)
    with pytest.raises(SpecError, match="the data"):
        released_cases.pipeline_of(other).load_state_dict(OF_LABELS["arrays with -1"]["state"])
