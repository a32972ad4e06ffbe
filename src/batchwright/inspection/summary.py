"""What a pipeline holds and how it will run."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from batchwright.data.batches import describe, same
from batchwright.data.datasets.classes import UNLABELLED
from batchwright.pipelines.execution.modes import JobQueue
from batchwright.pipelines.ops.caching import Cached, Sliced
from batchwright.pipelines.ops.chunk import Op
from batchwright.pipelines.ops.episodes import Expand
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.system.machine import worker_count
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage


def summarize(pipeline: Pipeline, recipe: Recipe) -> dict[str, Any]:
    runtime = pipeline.runtime
    plan, schedule = runtime.plan, runtime.scheduler.schedule(0, 0, runtime.placement())
    choice = JobQueue(plan, schedule, range(len(schedule))).choice
    count = "" if choice.mode == "inline" else f"{worker_count(plan.loader)} "
    fused = {finding.op.name for finding in pipeline.findings if finding.is_deferred}
    ops = [row for op in plan.ops for row in _explained(op, fused)]
    counts, labels = pipeline.class_counts, pipeline.labels
    return {
        "samples": len(plan.index),
        "classes": pipeline.classes,
        "class_counts": None if counts is None else counts.tolist(),
        "unlabelled": None if labels is None else int((labels == UNLABELLED).sum()),
        "sampler": _with_arguments(recipe.sampler),
        "steps": len(pipeline),
        "batch": shapes(pipeline.batch(0)),
        "plan": [
            {"op": name, "how": how} for name, how in [*ops, (plan.collate.stage.name, "collate")]
        ],
        "runs": f"{count}{choice.mode}, because {choice.reason}",
    }


def shapes(batch: Any) -> dict[str, str]:
    parts = (
        batch.items()
        if isinstance(batch, Mapping)
        else enumerate(batch if isinstance(batch, tuple) else [batch])
    )
    return {str(name): describe(value) for name, value in parts}


def _explained(op: Op, fused: set[str]) -> Iterator[tuple[str, str]]:
    if isinstance(op, Sliced):
        for inner in op.ops:
            yield from _explained(inner, fused)
    elif isinstance(op, Cached) and op.cache:
        for inner in op.ops:
            yield inner.name, "cached, since it is pure"
            yield from _inside(inner)
    elif isinstance(op, Expand) and op.picker:
        yield op.name, "moved first, so that only the chosen examples are loaded"
    elif isinstance(op, Apply):
        traits = op.stage.traits
        if traits.may_use_global_generators:
            yield (
                op.name,
                "per sample, with the global generators seeded: it is not pure and takes no rng",
            )
        elif op.name in fused:
            yield op.name, "fused into the one pass that writes the batch"
        else:
            yield op.name, "whole batch" if traits.whole_batch else "per sample"
        yield from _inside(op)


def _inside(op: Op) -> Iterator[tuple[str, str]]:
    """The stages that an op's stage holds, each list on a line."""
    for outer in op.stage.walk() if isinstance(op, Apply) else ():
        for inner in outer.nested:
            if inner.stages:
                keys = [key for key in inner.path if key not in ("transforms", outer.name)]
                name = ".".join(map(str, [outer.name, *keys]))
                yield f"  in {name}", ", ".join(stage.name for stage in inner.stages)


def _with_arguments(stage: Stage) -> str:
    fields = stage.func.model.model_fields
    given = [
        f"{name}: {reprlib.repr(value)}"
        for name, value in stage.keywords.items()
        if name not in fields or not same(value, fields[name].default)
    ]
    return f"{stage.name} ({', '.join(given)})" if given else stage.name
