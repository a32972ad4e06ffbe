"""Decide a split's classes: the one label map of all splits, or its own."""

from batchwright.data.datasets.classes import merge_classes, positions_in, require_one_kind
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.leaks import Part
from batchwright.specs.recipes import may_share_rows
from batchwright.specs.spec import PipelineSpec


def numbered(own: Part, rows: Integers | None, parts: list[Part], spec: PipelineSpec) -> Index:
    """A class has one label in all the splits of ordinary batches that have samples of it."""
    whole, by_class = own.opened.index, bool(spec.splits) and spec.split_by == "class"
    named = list(dict.fromkeys(it.opened.index for it in parts if it.index.classes is not None))
    dataset = (
        whole.dataset if whole.classes is None else whole.dataset.relabelled(merge_classes(named))
    )
    index = whole if rows is None and dataset is whole.dataset else Index(dataset, rows)
    if own.recipe.is_episodic:
        index = index.with_own_classes()
        if own.listed and index.classes:
            ranks = positions_in(own.listed, index.classes)
            index = index.with_own_classes([index.classes[at] for at in ranks.argsort()])
        index.keep_each_file_once()
        return index
    if not by_class:
        require_one_kind(named, "split", "set `split_by: class` if the splits' classes differ")
    if index.labels is None or not (by_class or any(part.listed for part in parts)):
        return index
    family = _family(own, [part for part in parts if not part.recipe.is_episodic])
    # Numbered classes may recur in a split of another purpose, and then keep their numbers.
    stands_apart = by_class and all(may_share_rows(spec, own.name, part.name) for part in family)
    if not (stands_apart or any(part.listed for part in family)):
        return index
    return index.with_own_classes(_classes_of(own, family, index.classes))


def _family(own: Part, parts: list[Part]) -> list[Part]:
    """The splits that share a class with this one, directly or through others."""
    family, classes = [own], set(own.listed or own.present)
    while joining := [
        it for it in parts if it not in family and not classes.isdisjoint(it.listed or it.present)
    ]:
        family += joining
        classes.update(*(it.listed or it.present for it in joining))
    return family


def _classes_of(own: Part, family: list[Part], every: list[str] | None) -> list[str]:
    """Listed classes come first, those of training before all, so that its labels have no gap."""
    family = sorted(
        family, key=lambda it: (it.recipe.use != "training", it.name != it.root, it.name)
    )
    present = {name for part in family for name in part.present}
    every = every or sorted(present.union(*(it.listed or () for it in family)), key=int)
    listed = positions_in(every, (name for part in family for name in part.listed or ())).tolist()
    order = list(dict.fromkeys([*listed, *sorted(positions_in(every, present).tolist())]))
    classes = [every[label] for label in order]
    return classes[: positions_in(classes, own.listed).max() + 1] if own.listed else classes
