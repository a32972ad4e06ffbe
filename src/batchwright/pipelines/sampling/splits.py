"""Open the datasets of a spec, and find the rows of each split."""

from dataclasses import replace
from typing import Any

import numpy as np

from batchwright.data.datasets.classes import UNLABELLED
from batchwright.data.datasets.labelled import Labelled, labelled
from batchwright.errors import BatchwrightError, DataError, PluginError, SpecError, explain
from batchwright.pipelines.sampling.dealing import Dealer
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.leaks import Opened, Part, require_apart
from batchwright.pipelines.sampling.numbering import numbered
from batchwright.specs.choosing.rows import DatasetStage, PlacedError, RowChooser
from batchwright.specs.randomness import borrowed_globals, seed_globals, stream_key
from batchwright.specs.recipes import FOLD_SPLITS, Recipe, Recipes, purpose_of
from batchwright.specs.spec import fields_of
from batchwright.storage.split_files import read_rows


def open_split(recipes: Recipes, split: str | None, dataset: Any) -> Index:
    """Every split is worked out, because they decide the labels together and must not leak."""
    chosen, spec = recipes.choose(split), recipes.spec
    with borrowed_globals():  # A dataset object's samples may be read, and may draw.
        parts = _parts(recipes, chosen.settings.same_rows_as or split, dataset)
        require_apart(list(parts.values()), spec)
    own = parts[split]
    _require_labels(own.opened.index, chosen)
    if not len(own.index):
        raise DataError(
            f"{chosen.place}: this split (by {spec.split_by}) is empty. Give it a larger share of "
            "the rows, or change `split_by`."
        )
    rows = own.rows
    if split is not None and chosen.choice.spec.limit:
        rows = chosen.choice.limited(own.index.dataset, own.index.all_rows())
    try:
        index = numbered(own, rows, list(parts.values()), spec)
    except DataError as error:
        raise DataError(f"{chosen.place}: {error}") from error
    return index


def _require_labels(index: Index, recipe: Recipe) -> None:
    """A sampler that goes by the labels needs them to be those of the samples."""
    sampler, problem = recipe.sampler, None
    takes_labels = "labels" in sampler.func.inputs.values()
    if not (recipe.is_episodic or (takes_labels and sampler.traits.uses_labels)):
        return
    if isinstance(index.dataset, Labelled):
        index.dataset.checks_samples, problem = True, index.dataset.problem
    if problem:
        raise DataError(f"{sampler.place}: {sampler.name} goes by the labels, but {problem}")
    if recipe.is_episodic and (index.labels is None or (index.labels == UNLABELLED).all()):
        raise DataError(
            f"{sampler.place}: episodes need one class per sample, and this dataset has no "
            "such labels. Give it a `labels` attribute, or use a labelled dataset. Read a Hugging "
            "Face Dataset with `dataset: table`."
        )


def _parts(recipes: Recipes, root: str | None, dataset: Any) -> dict[str | None, Part]:
    """`dataset`, if given, stands for the one that the split `root` reads."""
    by_split = recipes.by_split
    if dataset is None and by_split[root].dataset is None:
        raise SpecError(
            f"{by_split[root].place}: there is no `dataset`. Add one, or pass dataset= to build."
        )
    if root is None:
        return {None: Part("", by_split[None], _open(recipes, None, dataset), None)}
    splits, parts = recipes.spec.splits, dict[str | None, Part]()
    for name, split in splits.items():
        if split.dataset and (name == root or by_split[name].dataset):
            opened = _open(recipes, name, dataset if name == root else None)
            parts[name] = _narrowed(Part(name, by_split[name], opened, None))
    sharing = [name for name, it in splits.items() if not (it.dataset or it.same_rows_as)]
    if sharing and (root in sharing or by_split[sharing[0]].dataset):
        opened = _open(recipes, sharing[0], dataset if root in sharing else None)
        parts.update(_shares(recipes, sharing, opened))
    for name, split in splits.items():
        if split.same_rows_as and split.same_rows_as in parts:
            parts[name] = _narrowed(
                replace(parts[split.same_rows_as], name=name, recipe=by_split[name])
            )
    return {name: parts[name] for name in splits if name in parts}


def _open(recipes: Recipes, split: str | None, dataset: Any) -> Opened:
    recipe = recipes.by_split[split]
    stage = recipe.dataset if dataset is None else None
    make, own = (stage.whole, stage.choice) if isinstance(stage, DatasetStage) else (stage, None)
    try:
        # So that every rank and every run gets the same dataset.
        seed_globals(stream_key(recipes.spec.split_seed, 0, "dataset"))
        dataset = make() if make else dataset
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise PluginError(
                f"a dataset needs __len__ and __getitem__; {type(dataset).__name__} lacks one."
            )
        if not len(dataset):
            raise DataError("the dataset is empty.")
        dataset, kept = labelled(dataset), None
        for choice in filter(None, (own, recipes.choice)):
            dataset, rows = choice.apply(dataset)
            kept = rows if kept is None else kept[rows]
    except PlacedError:
        raise
    except Exception as error:
        kind = type(error) if isinstance(error, BatchwrightError) else DataError
        raise kind(f"{stage.place if stage else 'dataset='}: {explain(error)}") from error
    given = recipe.settings.dataset or recipes.spec.dataset
    if own is None or given is None:
        return Opened(Index(dataset), None, kept)
    arguments = {
        key: it for key, it in given.model_dump().items() if not fields_of(own.spec).get(key)
    }
    return Opened(Index(dataset), arguments, kept)


def _narrowed(part: Part) -> Part:
    """Apply the split's `where` and `classes`."""
    choice = part.recipe.choice
    if not _filters(choice):
        return part
    rows, listed = choice.matching(part.opened.index.dataset)
    rows = rows if part.rows is None else rows[np.isin(rows, part.rows)]
    return replace(part, rows=rows, listed=listed or part.listed)


def _filters(choice: RowChooser) -> bool:
    return bool(choice.spec.where or choice.spec.classes)


def _shares(recipes: Recipes, names: list[str], opened: Opened) -> dict[str, Part]:
    """The splits that divide the top-level dataset."""
    spec, folds = recipes.spec, recipes.spec.folds
    parts = {name: _listed(name, recipes.by_split[name], opened) for name in names}
    of_folds = [parts.pop(name) for name in FOLD_SPLITS if folds]
    # By name, so that reordering the spec moves no sample.
    fractions = {name: it for name in sorted(parts) if (it := spec.splits[name].fraction)}
    unlisted = [name for name, it in parts.items() if it.rows is None]
    unsaid = [
        it for it in unlisted if it not in fractions and not _filters(parts[it].recipe.choice)
    ]
    place = f"{recipes.by_split[(unsaid or names)[0]].place}: `split_by: {spec.split_by}`"
    try:
        dealer = Dealer(opened.index, str(spec.split_by), spec.split_seed, spec.stratify)
        # A split that chooses by the column itself does not go by its name.
        others = [name for name in unlisted if spec.split_by not in spec.splits[name].where]
        named = dealer.by_name([it for it in others if it in (*fractions, *unsaid)], others)
    except DataError as error:
        raise DataError(f"{place}: {error}") from error
    if unsaid and not named:
        raise DataError(
            f"{place}: its values are not names of splits, so say which rows this one has: give a "
            "`fraction`, `where` or `classes`."
        )
    if fractions := {name: it for name, it in fractions.items() if name not in named}:
        pool = _pool([parts[name] for name in fractions], opened.index.all_rows())
        owners = dealer.in_fractions(pool, list(fractions.values()))
        for at, name in enumerate(fractions):
            parts[name] = replace(parts[name], rows=pool[owners == at], is_dealt=True)
    parts = {
        name: _narrowed(replace(it, rows=named.get(name, it.rows))) for name, it in parts.items()
    }
    if folds:
        is_free = np.ones(len(opened.index), bool)
        for part in (part for part in parts.values() if purpose_of(spec, part.name) != "training"):
            is_free[part.index.all_rows()] = False
        pool = _pool(of_folds, np.flatnonzero(is_free))
        try:
            is_held_out = dealer.in_folds(pool, folds.k) == folds.index
        except DataError as error:
            raise DataError(f"{place}: {error}") from error
        for part, rows in zip(of_folds, (pool[~is_held_out], pool[is_held_out]), strict=True):
            parts[part.name] = _narrowed(replace(part, rows=rows))
    return parts


def _listed(name: str, recipe: Recipe, opened: Opened) -> Part:
    """The split with the rows that its key `rows` lists, or else with all."""
    if (given := recipe.settings.rows) is None:
        return Part(name, recipe, opened, None)
    rows = read_rows(given) if isinstance(given, str) else given
    if max(rows) >= len(opened.index):
        raise DataError(
            f"{recipe.place}: `rows` has {max(rows)}, but the dataset has {len(opened.index)} "
            "rows, counted from 0. List the rows of this dataset."
        )
    return Part(name, recipe, opened, np.unique(rows))


def _pool(parts: list[Part], rows: Integers) -> Integers:
    """What is dealt: just the rows that the splits choose, if they all choose alike."""
    specs = [part.recipe.choice.spec for part in parts]
    if any((it.where, it.classes) != (specs[0].where, specs[0].classes) for it in specs):
        return rows
    return _narrowed(replace(parts[0], rows=rows)).index.all_rows()
