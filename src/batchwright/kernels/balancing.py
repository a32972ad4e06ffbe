"""Deal groups that hold several classes, so that every split has its share of each class."""

from typing import Any

import numpy as np

from batchwright.kernels import kernel

_PASSES = 4


@kernel
def balance(order: Any, starts: Any, classes: Any, counts: Any, weights: Any, shares: Any) -> Any:
    """Each group's split. Its classes and their counts lie between its `starts` and the next's.

    A group goes where it least raises the weighted squares of the splits' errors. Later passes
    take each group out and place it again, which can only lower that sum.
    """
    owners = np.full(len(order), -1)
    held, dealt = np.zeros((len(weights), len(shares))), np.zeros(len(weights))
    for _ in range(_PASSES):
        for group in order:
            entries = range(starts[group], starts[group + 1])
            for at in entries:
                if owners[group] < 0:
                    dealt[classes[at]] += counts[at]
                else:
                    held[classes[at], owners[group]] -= counts[at]
            lowest = np.inf
            for split in range(len(shares)):
                cost = 0.0
                for at in entries:
                    label = classes[at]
                    surplus = held[label, split] - shares[split] * dealt[label]
                    cost += weights[label] * counts[at] * surplus
                if cost < lowest:
                    lowest, owners[group] = cost, split
            for at in entries:
                held[classes[at], owners[group]] += counts[at]
    return owners
