"""The labels and classes that batches have, after stages such as `map_label`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchwright.data.datasets.classes import LARGEST_LABEL, UNLABELLED
from batchwright.pipelines.sampling.index import Integers
from batchwright.specs.stages import Stage


class Relabelling(NamedTuple):
    classes: list[str] | None
    new_labels: Integers | None
    """By the dataset's label, with that of the unlabelled last. None if no stage changes them."""

    def __call__(self, labels: Any) -> Any:
        return labels if labels is None or self.new_labels is None else self.new_labels[labels]


def relabelling(classes: list[str] | None, stages: Sequence[Stage]) -> Relabelling:
    """Classes that come to share a label share its name, as in "cat + dog"."""
    changing = [stage for stage in stages if stage.traits.relabels and stage.field == "label"]
    if not (changing and classes):
        return Relabelling(classes, None)
    new = np.array([_through(changing, label) for label in (*range(len(classes)), UNLABELLED)])
    if new.max() > LARGEST_LABEL:
        return Relabelling(None, new)
    names: list[list[str]] = [[] for _ in range(new.max() + 1)]
    for name, label in zip([*classes, "unlabelled"], new.tolist(), strict=True):
        if label >= 0:
            names[label].append(name)
    return Relabelling([" + ".join(it) or str(at) for at, it in enumerate(names)], new)


def _through(stages: Sequence[Stage], label: int) -> int:
    try:
        for stage in stages:
            label = int(stage({"label": label})["label"])
    except Exception:  # It is reported at a sample that has this label, if there is one.
        return UNLABELLED
    return label
