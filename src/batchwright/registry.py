"""Find components, check specs against them, and build pipelines."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from batchwright import storage
from batchwright.specs.catalog import catalog
from batchwright.specs.components import Component
from batchwright.specs.documents.loading import SpecSource, load
from batchwright.specs.recipes import Recipes, read_recipes
from batchwright.specs.stages import Stage

if TYPE_CHECKING:
    from batchwright.pipelines.pipeline import Pipeline

__all__ = ["build", "catalog", "register", "validate"]


def register(component: Component) -> Component:
    """Make a component of a script or notebook usable in specs. Also works as a decorator."""
    catalog.register(component)
    return component


def validate(spec: SpecSource) -> Recipes:
    """Check a spec's keys and arguments, without opening its data."""
    return read_recipes(load(spec))


def build(
    spec: SpecSource,
    *,
    split: str | None = None,
    dataset: Any = None,
    rank: int | None = None,
    world_size: int | None = None,
) -> "Pipeline":
    """Check a spec against its data and return the pipeline.

    `spec` is a path to YAML or JSON, a mapping or a `PipelineSpec`. `dataset` is used in place of
    the spec's: any map-style object, or one that a plugin opens, such as a DataFrame.
    `rank` and `world_size` override what is detected.
    """
    storage.recheck_archives()
    recipes = validate(spec)
    settings = recipes.choose(split).settings
    settings = settings.model_copy(update={"dataset": settings.dataset or recipes.spec.dataset})
    if dataset is not None and (opener := catalog.opener_of(dataset, settings)):
        recipes, dataset = _opened_by(opener, recipes, split), None
    from batchwright.pipelines.pipeline import Pipeline

    return Pipeline(recipes, split, dataset, rank, world_size)


def _opened_by(opener: partial[Any], recipes: Recipes, split: str | None) -> Recipes:
    """Put the opener in the place of this split's dataset, in every split that shares that."""
    named = recipes.choose(split).dataset
    if named and named.func is opener.func:
        stage = named.with_arguments(**opener.keywords)
    else:
        stage = Stage(opener.func, **opener.keywords)
        stage.place = "dataset="
    by_split = {}
    for name, recipe in recipes.by_split.items():
        if (own := recipe.dataset) is named:
            own = stage
        elif own and own.func is opener.func:  # Its data comes when that split is built.
            own = None
        by_split[name] = replace(recipe, dataset=own)
    return replace(recipes, by_split=by_split)
