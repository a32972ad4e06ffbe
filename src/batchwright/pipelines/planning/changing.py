"""Give one stage of a running pipeline new arguments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from batchwright.errors import SpecError, suggest
from batchwright.pipelines.ops.caching import Cached
from batchwright.pipelines.ops.stages import Apply
from batchwright.specs.documents.loading import load
from batchwright.specs.recipes import Recipe, Recipes, read_recipes
from batchwright.specs.spec import ComponentSpec, fields_of
from batchwright.specs.stages import Stage


def with_changed_stage(
    recipes: Recipes,
    split: str | None,
    stage: str | int,
    arguments: dict[str, Any],
    complete: Callable[[Recipe], Recipe],
) -> Recipes:
    """The arguments are checked as a spec's are. The other stages stay the same objects."""
    recipe, spec = recipes.choose(split), recipes.spec
    at, listed = _place_of(stage, recipe.transforms), list(recipe.settings.transforms)
    listed[at] = ComponentSpec(**fields_of(listed[at]) | arguments)
    settings = recipe.settings.model_copy(update={"transforms": listed})
    update = {"splits": {**spec.splits, split: settings}} if split else {"transforms": listed}
    checked = read_recipes(load(spec.model_copy(update=update)))
    new, stages = complete(checked.choose(split)), list(recipe.transforms)
    stages[at] = new.transforms[at]
    recipe = replace(
        recipe, settings=new.settings, as_written=new.as_written, transforms=tuple(stages)
    )
    return replace(recipes, spec=checked.spec, by_split={**recipes.by_split, split: recipe})


def hand_over_cache(old: Cached | None, new: Cached | None) -> None:
    """Let the new plan use the old one's cache, if the very same stages fill both."""
    if old and new and new.cache and _stages_of(old) == _stages_of(new):
        new.cache.close()
        new.cache = old.cache


def _stages_of(cached: Cached) -> list[list[Stage]]:
    parts = cached.lead_in, cached.ops
    return [[op.stage for op in ops if isinstance(op, Apply)] for ops in parts]


def _place_of(stage: str | int, stages: tuple[Stage, ...]) -> int:
    names = [it.name for it in stages]
    places = [at for at, name in enumerate(names) if stage in (at, name)]
    holders = [it.name for it in stages if any(inner.name == stage for inner in it.walk())]
    if holders and not places:
        raise SpecError(
            f"{stage} is inside {holders[0]}. Change {holders[0]}, and pass its stages anew."
        )
    if not places:
        raise SpecError(f"`transforms` has no stage {stage!r}. {suggest(str(stage), names)}")
    if len(places) > 1:
        raise SpecError(
            f"`transforms` has {stage} more than once. Pass its number: one of {places}."
        )
    return places[0]
