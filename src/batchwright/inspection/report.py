"""Everything that `check` says about the splits of a spec."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from batchwright.inspection.contents import (
    mixed_splits,
    other_normalisation,
    repeated_rows,
    suspect_labels,
    untrained_classes,
)
from batchwright.inspection.determinism import observe
from batchwright.inspection.folders import Folders
from batchwright.inspection.problems import Problem
from batchwright.inspection.roles import is_shuffled, role_problems
from batchwright.inspection.summary import summarize
from batchwright.pipelines.pipeline import Pipeline
from batchwright.specs.recipes import Recipes


def examine(
    recipes: Recipes, pipelines: Mapping[str | None, Pipeline], with_sampler: Collection[str | None]
) -> tuple[dict[str, dict[str, Any]], list[Problem]]:
    """Each split's summary, and the problems. `with_sampler` are the splits given a sampler."""
    folders, summaries, problems = Folders(recipes, pipelines), {}, list[Problem]()
    for split, pipeline in pipelines.items():
        recipe = recipes.choose(split)
        summaries[split or "all"] = summarize(pipeline, recipe) | {
            "left_out": folders.left_out(split)
        }
        behaviour = observe(recipe, pipeline)
        problems += role_problems(split, recipe, pipeline, behaviour.random, split in with_sampler)
        trains = recipe.use == "training" if recipe.use else is_shuffled(pipeline)
        problems += suspect_labels(split, recipe, pipeline, trains)
        problems += mixed_splits(split, pipeline.index) if trains else ()
        problems += behaviour.problems(split)
        problems += folders.problems(split)
        problems += repeated_rows(split, pipeline.index)
        problems += [
            Problem("dataset-note", split, note, "Correct the files if that is not meant.")
            for note in (pipeline.index.table.notes if pipeline.index.table else ())
        ]
        problems += [
            Problem("slow-stage", split, f"{it.place}: {it.traits.advice}", "Use it instead.")
            for stage in recipe.transforms
            for it in stage.walk()
            if it.traits.advice
        ]
    problems += untrained_classes(recipes, pipelines)
    problems += other_normalisation(recipes, pipelines)
    # Splits that share a dataset or a stage also share its problems.
    once: dict[str, Problem] = {}
    for problem in problems:
        is_of_role = problem.kind.endswith(("-training", "-evaluation"))
        once.setdefault(repr(problem if is_of_role else replace(problem, split=None)), problem)
    return summaries, list(once.values())
