"""Check that a split's order and stages suit what it is for: training or evaluation."""

from collections.abc import Iterator

import numpy as np

from batchwright.errors import some_of
from batchwright.inspection.problems import Problem
from batchwright.pipelines.pipeline import Pipeline
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage

_EPOCHS_COMPARED = 8
_FEWEST_TO_JUDGE_MIXING = 100
_IMBALANCE = 3


def is_shuffled(pipeline: Pipeline) -> bool:
    """Whether the order changes from epoch to epoch."""
    order = pipeline.runtime.scheduler.order
    items = order(0).items
    return not all(np.array_equal(items, order(it).items) for it in range(1, _EPOCHS_COMPARED))


def role_problems(
    split: str | None, recipe: Recipe, pipeline: Pipeline, random: list[Stage], has_sampler: bool
) -> Iterator[Problem]:
    """`random` are the stages that augment, and `has_sampler` is whether the spec names one."""
    if recipe.use == "evaluation":
        yield from _evaluation(split, recipe, random)
    elif recipe.use == "training" or random or recipe.collate.traits.training_only:
        yield from _training(split, recipe, pipeline, "Set `sampler: random`.")
    elif not has_sampler and len(pipeline.classes or ()) > 1:
        remedy = "Set `sampler: random` to train on it, or `sampler: sequential` to evaluate."
        yield from _training(split, recipe, pipeline, remedy)


def _evaluation(split: str | None, recipe: Recipe, random: list[Stage]) -> Iterator[Problem]:
    if random:
        yield Problem(
            "random-evaluation",
            split,
            "it is for evaluation, but is augmented at random, so its scores will vary",
            "Give this split its own `transforms` without these, such as scale and center_crop.",
            [f"{stage.place}: {stage.name}" for stage in random],
        )
    changers = [
        f"{it.place}: {it.name}"
        for it in (recipe.sampler, recipe.collate)
        if it.traits.training_only
    ]
    changers += [f"{recipe.place}: drop_last"] * recipe.settings.drop_last
    if (remainder := getattr(recipe.settings.distributed, "remainder", None)) in ("pad", "drop"):
        changers.append(f"{recipe.place}: remainder: {remainder}")
    if changers and not recipe.is_episodic:
        message = "it is for evaluation, but repeats, leaves out or blends samples"
        yield Problem("resampled-evaluation", split, message, "Remove these from it.", changers)
    if (
        recipe.is_episodic
        and recipe.sampler.traits.draws_afresh
        and not recipe.sampler.traits.fixed
    ):
        message = "each pass evaluates on other episodes"
        yield Problem("unfixed-episodes", split, message, "Set `fixed: true` in its sampler.")


def _training(
    split: str | None, recipe: Recipe, pipeline: Pipeline, remedy: str
) -> Iterator[Problem]:
    scheduler, sampler = pipeline.runtime.scheduler, recipe.sampler
    items = scheduler.order(0).items
    if scheduler.is_fixed:
        message = f"{sampler.name} gives the same batches in every epoch"
        yield Problem("unshuffled-training", split, message, "Remove `fixed` from the sampler.")
    elif items.min() < items.max() and not is_shuffled(pipeline):
        message = f"the sampler {sampler.name} gives the same order in every epoch"
        yield Problem("unshuffled-training", split, message, remedy)
    elif not (recipe.is_episodic or sampler.traits.training_only) and _is_sorted(pipeline, items):
        message = f"the sampler {sampler.name} gives long runs of one class"
        yield Problem("unshuffled-training", split, message, remedy)

    counts, classes = pipeline.class_counts, pipeline.classes
    if counts is None or not classes or recipe.is_episodic or sampler.traits.training_only:
        return
    most, fewest = counts.argmax(), np.where(counts, counts, counts.max() + 1).argmin()
    if counts[most] >= _IMBALANCE * counts[fewest] > 0:
        yield Problem(
            "imbalance",
            split,
            f"'{some_of([classes[most]])}' has {counts[most]:,} samples, but "
            f"'{some_of([classes[fewest]])}' has {counts[fewest]:,}",
            "To train on each class equally, set `sampler: {type: weighted, balanced: true}`.",
        )


def _is_sorted(pipeline: Pipeline, items: np.ndarray) -> bool:
    """Whether neighbours differ in class less than a third as often as they would if shuffled."""
    if pipeline.labels is None or pipeline.runtime.scheduler.order(0).edges is not None:
        return False
    labels = pipeline.labels[items]
    expected = len(labels) * (1 - ((np.bincount(labels + 1) / len(labels)) ** 2).sum())
    return bool(
        expected >= _FEWEST_TO_JUDGE_MIXING and 3 * np.count_nonzero(np.diff(labels)) < expected
    )
