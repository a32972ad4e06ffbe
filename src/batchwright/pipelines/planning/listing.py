"""Say which examples make up a split's episodes, without loading any."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from batchwright.errors import SpecError
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.episodes import Expand
from batchwright.pipelines.ops.stages import Source
from batchwright.pipelines.planning.planner import arrange
from batchwright.pipelines.sampling.order import Scheduler
from batchwright.pipelines.sampling.splits import open_split
from batchwright.pipelines.system.machine import Placement
from batchwright.specs.recipes import Recipes

_ROLES = ("support", "query")


def list_episodes(recipes: Recipes, split: str | None, epoch: int) -> Iterator[dict[str, Any]]:
    """The `classes` of each episode of an epoch, and each class's `support` and `query`."""
    recipe = recipes.choose(split)
    if not recipe.is_episodic:
        raise SpecError(
            f"{recipe.sampler.place}: {recipe.sampler.name} draws no episodes. Choose a split with "
            "the sampler episodic."
        )
    index = open_split(recipes, split, None)
    source = Source(index, recipe.settings.seed, is_episodic=True)
    _, picker, on_classes = arrange(recipe, source)
    if picker is None:
        raise SpecError(
            f"{on_classes[0].stage.place}: {on_classes[0].name} may change a class's examples "
            "before they are drawn, so they cannot be listed. Move it after extract_episode."
        )
    scheduler = Scheduler(recipe, index)
    schedule, expand = scheduler.schedule(epoch, 0, Placement()), Expand(source, picker, False)
    by_class = scheduler.by_class
    examples = cache(by_class.examples)
    for step in range(len(schedule)):
        job = schedule.job([step])
        chunk, items, start = expand(Chunk(job)), job.items.tolist(), 0
        lists: dict[str, list[Any]] = {role: [[] for _ in items] for role in _ROLES}
        for picked in chunk.picks or ():
            if (role := picked.role) not in lists:
                raise SpecError(
                    f"{picker.stage.place}: {picker.name} gives examples that are neither support "
                    'nor query. Give each Pick the role "support" or "query".'
                )
            rows = slice(start, start := start + picked.total)
            for owner, member in zip(chunk.owners[rows], chunk.members[rows], strict=True):
                lists[role][owner].append(examples(items[owner])[member])
        lists = {"classes": [by_class.names[item] for item in items], **lists}
        for first, last in pairwise(job.steps[0]):
            yield {key: part[first:last] for key, part in lists.items()}
