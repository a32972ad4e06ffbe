"""What `build` learns about episodes by drawing some, which loads nothing."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from batchwright.errors import DataError, SpecError
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.episodes import Expand, episodes_in
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.sampling.order import Job, Schedule
from batchwright.specs.recipes import Recipe

_EPISODES_TRIED, _EPISODES_READ = 32, 2000


def check_episodes(
    expand: Expand, recipe: Recipe, first: Schedule, on_classes: list[Apply]
) -> Chunk:
    """Give the first episodes' examples."""
    job, picker = first_episodes(first, _EPISODES_TRIED), expand.picker
    if any(stage.traits.picks for stage in recipe.transforms):
        _require_different_classes(expand, recipe, first_episodes(first, _EPISODES_READ))
    if picker is None:
        if job.listed is not None:
            raise _ignores_list(recipe)
        for later in (it for it in on_classes if it.stage.traits.picks):
            with suppress(DataError):  # The stages before it may change the classes' sizes.
                drawn = replace(expand, picker=later)(Chunk(job))
                _check_collate(drawn, recipe, first, _is_uneven(drawn))
        return expand(Chunk(first_episodes(first, 1)))
    is_uneven = _is_uneven(_check_classes(expand, recipe, first))
    drawn = expand(Chunk(job))
    _check_collate(drawn, recipe, first, is_uneven)
    return drawn


def first_episodes(first: Schedule, count: int) -> Job:
    """The start of the epoch, with an episode to a step, whatever the rank."""
    order = first.order
    edges = order.edges
    if edges is None:  # `batch_size` classes make an episode.
        edges = np.append(np.arange(0, len(order), first.layout.batch_size), len(order))
    edges = edges[: count + 1]
    steps = np.column_stack((edges[:-1], edges[1:])).tolist()
    listed = None if order.listed is None else order.listed[: edges[-1]]
    return Job(0, order.items[: edges[-1]], np.arange(edges[-1]), steps, listed=listed)


def _require_different_classes(expand: Expand, recipe: Recipe, job: Job) -> None:
    """A class that came twice would have two labels, and its queries could be in its support."""
    names = expand.source.index.by_class.names
    pairs = np.sort(episodes_in(job) * len(names) + job.items)
    if len(twice := pairs[1:][np.diff(pairs) == 0]):
        raise SpecError(
            f"{recipe.sampler.place}: {recipe.sampler.name} puts the class "
            f"{names[twice[0] % len(names)]!r} into one episode twice. Use the sampler episodic."
        )


def _check_classes(expand: Expand, recipe: Recipe, first: Schedule) -> Chunk:
    """A class that is too small should fail now, not in the epoch that first draws it."""
    if first.order.listed is not None:
        drawn = expand(Chunk(first_episodes(first, len(first.order))))
        _require_listed(drawn, recipe)
        return drawn
    sizes, edges = expand.source.index.by_class.sizes, first.order.edges
    items = np.argsort(sizes, kind="stable")  # So that the smallest classes meet in an episode.
    items = items[sizes[items] >= recipe.sampler.traits.smallest_class]
    way = min(first.layout.batch_size if edges is None else np.diff(edges).min(), len(items))
    starts = [*range(0, len(items) - way + 1, way), len(items)]  # The last takes the rest too.
    return expand(Chunk(Job(0, items, np.arange(len(items)), [starts], stacked=True)))


def _is_uneven(drawn: Chunk) -> bool:
    return any(isinstance(picked.counts, np.ndarray) for picked in drawn.picks or ())


def _check_collate(drawn: Chunk, recipe: Recipe, first: Schedule, are_uneven: bool) -> None:
    collate = recipe.collate
    if not collate.traits.whole_batch:  # It gets a list of classes, and the trial will show.
        return
    if are_uneven and not collate.traits.takes_uneven:
        raise SpecError(
            f"{collate.place}: the classes of these episodes have different numbers of examples, "
            f"which the collate {collate.name} cannot stack. Write `collate: flat_episode`."
        )
    if not first.stacked or first.layout.batch_size == 1:
        return
    assert first.order.edges is not None
    episodes, sizes = episodes_in(drawn.job), [np.diff(first.order.edges)]
    for picked in drawn.picks or ():
        sizes.append(np.bincount(episodes, np.broadcast_to(picked.counts, len(episodes))))
    if any(map(np.ptp, sizes)):
        raise SpecError(
            f"{recipe.place}: these episodes differ in size, so `batch_size` cannot stack them. "
            "Remove it: a step is then one episode."
        )


def _require_listed(drawn: Chunk, recipe: Recipe) -> None:
    assert drawn.job.listed is not None
    start = 0
    for picked in drawn.picks or ():
        listed = [it.get(picked.role, ()) for it in drawn.job.listed]
        taken = drawn.members[start : (start := start + picked.total)]
        if not np.array_equal(taken, np.concatenate(listed)):
            raise _ignores_list(recipe)


def _ignores_list(recipe: Recipe) -> SpecError:
    return SpecError(
        f"{recipe.sampler.place}: {recipe.sampler.name} lists each episode's examples, but the "
        "stages would draw others. Use extract_episode, before any stage on whole classes."
    )
