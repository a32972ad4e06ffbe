"""Check a split's rows and classes."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from batchwright.errors import some_of
from batchwright.inspection.folders import locations_of
from batchwright.inspection.problems import Problem
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.sampling.index import Index
from batchwright.specs.recipes import Recipe, Recipes
from batchwright.specs.split_names import SPLIT_WORDS, words_in

_FEWEST_TO_JUDGE = 10


def repeated_rows(split: str | None, index: Index) -> Iterator[Problem]:
    """A file may come once for each variant of its class, such as a rotation."""
    if index.paths is None:
        return
    listings = index.listings()
    _, first, counts = np.unique(listings, return_index=True, return_counts=True)
    if len(repeated := np.sort(first[counts > 1])):
        yield Problem(
            "repeated-rows",
            split,
            f"{len(repeated):,} file(s) are listed more than once, and so count more than once",
            "Keep one row for each. For several labels on a file, see `target: multi_label`.",
            index.paths[index.rows_of(repeated)].tolist(),
        )


def suspect_labels(
    split: str | None, recipe: Recipe, pipeline: Pipeline, trains: bool
) -> Iterator[Problem]:
    """Labels that come from the wrong table, column or folder."""
    if (counts := pipeline.class_counts) is None or not (total := int(counts.sum())):
        return
    present = np.count_nonzero(counts)
    remedy = "Check the folder or column that the labels come from."
    answers = [it for it in locations_of(recipe) if "submission" in it.rpartition("/")[2].lower()]
    if present == 1 and answers:
        message = f"its labels come from {answers[0]}, which only shows the form of an answer"
        remedy = "Set `label_column: false`."
    elif not trains or len(pipeline.index) < _FEWEST_TO_JUDGE or present not in (1, total):
        return
    elif present == 1:
        message = "all its labelled samples have one class, so there is nothing to tell apart"
        if total < len(pipeline.index):
            remedy = "The label -1 means no class. If it is a class here, write it as 0."
    else:
        message = "every sample has a class of its own, so the labels may be ids"
    yield Problem("suspect-labels", split, message, remedy)


def mixed_splits(split: str | None, index: Index) -> Iterator[Problem]:
    """Folders, shards or Parquet files whose paths differ only by `train` and `test`."""
    if index.paths is None or index.files is None:
        return
    paths = index.paths[index.all_rows()]
    holders = {it.partition("#")[0] if "#" in it else it.rpartition("/")[0] for it in paths}
    alike: dict[str, dict[tuple[str, ...], str]] = {}
    for holder in sorted(holders):
        words = words_in(holder)
        roles = tuple(
            SPLIT_WORDS[it] for it in words if SPLIT_WORDS.get(it) in ("training", "test")
        )
        others = " ".join(it for it in words if SPLIT_WORDS.get(it) not in roles)
        alike.setdefault(f"{others} {len(roles)}", {}).setdefault(roles, holder)
    if mixed := next((list(it.values()) for it in alike.values() if len(it) > 1), None):
        yield Problem(
            "test-in-training",
            split,
            f"it trains on both {mixed[0]} and {mixed[1]}, which seem to be the download's splits",
            "Give each split a dataset of its own files.",
        )


def other_normalisation(recipes: Recipes, splits: Collection[str | None]) -> Iterator[Problem]:
    """Only splits are compared whose stages say what they do to the tensor."""
    uses = {}
    for split in filter(None, splits):
        traits = [it.traits for stage in recipes.choose(split).transforms for it in stage.walk()]
        is_opaque = any(it.may_use_global_generators for it in traits)
        if not is_opaque and any(it.gives == "tensor" for it in traits):
            pairs = filter(None, (it.normalizes for it in traits))
            uses[split] = {f"mean {mean} and std {std}" for mean, std in pairs} or {"nothing"}
    training = [it for it in recipes.spec.splits if recipes.choose(it).use == "training"]
    if not training or not uses.keys() >= set(training):
        return
    trained = {it for split in training for it in uses[split]}
    for split, own in uses.items():
        if recipes.choose(split).use == "evaluation" and own.isdisjoint(trained):
            message = f"it is normalised by {min(own)}, but training by {min(trained)}"
            yield Problem("other-normalisation", split, message, "Give both the same `normalize`.")


def untrained_classes(
    recipes: Recipes, pipelines: Mapping[str | None, Pipeline]
) -> Iterator[Problem]:
    """Classes that are evaluated but never trained on, where the splits are meant to share them."""
    present = {
        split: [it.classes[label] for label in np.flatnonzero(it.class_counts)]
        for split, it in pipelines.items()
        if split and it.classes and it.class_counts is not None
    }
    trained = {
        it for split in present if recipes.choose(split).use == "training" for it in present[split]
    }
    if not trained or recipes.spec.split_by == "class":
        return
    for split, names in present.items():
        if recipes.choose(split).use == "evaluation" and (
            new := [it for it in names if it not in trained]
        ):
            message = f"no training sample has its class(es) {some_of(new)}"
            if recipes.choose(split).settings.dataset:
                remedy = "Spell them as the training data does, or set `split_by: class`."
                yield Problem("empty-class", split, message, remedy)
            else:
                remedy = "Add samples of them, or leave them out with `classes`."
                yield Problem("untrained-class", split, message, remedy)
