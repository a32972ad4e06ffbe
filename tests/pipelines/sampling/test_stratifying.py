"""Fractions and folds keep the classes in proportion, whatever holds the labels."""

import numpy as np
import pytest
from recorded_cases import OBJECTS
from sklearn.model_selection import StratifiedGroupKFold
from support import ids

from batchwright import registry


def rows_of(split, labels, patients, **keys):
    tensors = {"id": np.arange(len(labels)), "label": labels, "patient": patients}
    spec = {"dataset": {"type": "arrays", "tensors": tensors}, "split_by": "patient", **keys}
    return np.array(ids(registry.build(spec | {"batch_size": len(labels)}, split=split)))


def folds_of(labels, patients, k, **keys):
    folds = [
        rows_of("valid", labels, patients, folds={"k": k, "index": at}, **keys) for at in range(k)
    ]
    assert sorted(np.concatenate(folds)) == list(range(len(labels)))
    assert sum(len(set(patients[fold])) for fold in folds) == len(set(patients))
    return folds


def clinic():
    """10 of 100 patients have 2 positives among their 5 images."""
    labels = np.zeros((100, 5), int)
    labels[::10] = np.random.default_rng(0).permuted(np.tile([1, 1, 0, 0, 0], (10, 1)), axis=1)
    return labels.ravel(), np.arange(500) // 5


def test_a_patients_every_label_counts():
    labels, patients = clinic()
    by_seed = [folds_of(labels, patients, 5, split_seed=seed) for seed in range(3)]
    for folds in by_seed:
        assert [(labels[fold].sum(), len(fold)) for fold in folds] == [(4, 100)] * 5
    assert len({tuple(folds[0]) for folds in by_seed}) == 3
    splits = {"train": {"fraction": 0.7}, "valid": {"fraction": 0.2}}
    found = [rows_of(name, labels, patients, splits=splits) for name in splits]
    assert [(labels[rows].sum(), len(rows)) for rows in found] == [(14, 350), (4, 100)]


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_folds_are_as_even_as_scikit_learns():
    ours, theirs = np.array([unevenness_of_both(seed) for seed in range(25)]).T
    assert ours.mean() <= theirs.mean()
    assert (ours - theirs).max() < 0.015


def unevenness_of_both(seed):
    """How far the folds' parts of a class differ, on random data with skewed groups."""
    rng = np.random.default_rng(seed)
    k, classes, count = (int(rng.integers(*ends)) for ends in ((2, 6), (2, 7), (30, 150)))
    patients = rng.permutation(np.arange(count).repeat(rng.geometric(0.2, count)))
    tendencies = rng.dirichlet(np.geomspace(2, 0.2, classes), count).cumsum(axis=1)
    labels = (rng.random((len(patients), 1)) > tendencies[patients, :-1]).sum(axis=1)

    def unevenness(folds):
        held = np.array([np.bincount(labels[fold], minlength=classes) for fold in folds])
        return (held / held.sum(axis=0)).std(axis=0).mean()

    theirs = [fold for _, fold in StratifiedGroupKFold(k).split(labels, labels, patients)]
    return unevenness(folds_of(labels, patients, k)), unevenness(theirs)


def test_many_tiny_classes_leave_each_split_its_share():
    labels, patients = np.random.default_rng(0).integers(400, size=900), np.arange(900) // 3
    splits = {"train": {"fraction": 0.8}, "valid": {"fraction": 0.2}}
    assert len(rows_of("valid", labels, patients, splits=splits)) == pytest.approx(180, abs=9)


@pytest.mark.parametrize("kind", ["_labels", "Subset", "ConcatDataset"])
def test_a_fraction_of_any_dataset_object_is_stratified(kind):
    dataset = OBJECTS[kind]()
    totals = registry.build({}, dataset=dataset).class_counts
    for seed in range(4):
        spec = {"splits": {"valid": {"fraction": 0.5}}, "split_seed": seed}
        counts = registry.build(spec, split="valid", dataset=dataset).class_counts
        assert np.abs(counts - totals / 2).max() < 1
