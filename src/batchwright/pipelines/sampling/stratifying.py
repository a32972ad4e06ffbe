"""Keep the classes in proportion where one group, such as a patient, has rows of several."""

from math import fsum

import numpy as np
from numpy.typing import NDArray

from batchwright.pipelines.sampling.index import Integers

Floats = NDArray[np.float64]

_TOLERANCE = 0.01
"""A split that has its share of a class to within this part of it, or within a row, is even."""


def evened(
    owners: Integers, shares: Floats, groups: Integers, labels: Integers, chance: Floats
) -> Integers:
    """Each group's split: `owners`, dealt by each group's first label, or a more even choice.

    `groups` and `labels` have an entry for each row, and `chance` one from 0 to 1 for each group.
    """
    from batchwright.kernels.balancing import balance

    _, labels, totals = np.unique(labels, return_inverse=True, return_counts=True)
    sizes, due = np.bincount(groups), np.outer(totals, shares)

    def errors(choice: Integers) -> Floats:
        held = np.bincount(labels * len(shares) + choice[groups], minlength=due.size)
        return np.abs(held.reshape(due.shape) - due)

    before = errors(owners)
    if (before < np.maximum(due * _TOLERANCE, 1)).all():
        return owners
    # A group's size counts as one more class, so that many tiny classes do not all go one way.
    width = len(totals) + 1
    entries = np.concatenate([groups * width + labels, groups * width + len(totals)])
    entries, counts = np.unique(entries, return_counts=True)
    holders, classes = np.divmod(entries, width)
    if _first_label_tells_all(groups, labels, holders, classes, counts / sizes[holders]):
        return owners
    # An error counts relative to its class, and one in size less than that of an average class.
    weights = 1 / np.square(np.append(totals, 3 * len(labels) / len(totals)))
    # The groups that matter most go first, while there are still others to make up for them.
    importance = np.bincount(holders, weights[classes] * counts**2) * (1 + 3 * chance)
    order = np.argsort(-importance, kind="stable")
    starts = np.searchsorted(holders, np.arange(len(sizes) + 1))
    better: Integers = balance(order, starts, classes, counts, weights, shares)
    gain = fsum(weights[:-1] * (before**2 - errors(better) ** 2).sum(axis=1))
    empties_a_split = not np.isin(owners, better).all()
    return better if gain > 0 and not empties_a_split else owners


def _first_label_tells_all(
    groups: Integers, labels: Integers, holders: Integers, classes: Integers, parts: Floats
) -> bool:
    """Whether groups with one first label have their classes in one proportion, as rotations do."""
    first_labels = labels[np.unique(groups, return_index=True)[1]]
    marks = np.random.default_rng(0).random(classes.max() + 1)
    mixtures = np.bincount(holders, parts * marks[classes])  # Equal just where the proportions are.
    examples = np.empty(classes.max())
    examples[first_labels] = mixtures
    return bool((examples[first_labels] == mixtures).all())
