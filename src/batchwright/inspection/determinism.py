"""Run each stage again on the same samples, to see which draw at random and which cannot repeat."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from batchwright.data.batches import same, to_samples
from batchwright.data.draws import Draws
from batchwright.inspection.problems import Problem
from batchwright.pipelines.ops.chunk import Chunk, SampleError
from batchwright.pipelines.ops.stages import Apply, Read
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.planning.probe import duplicate, leaves
from batchwright.pipelines.sampling.order import Scheduler
from batchwright.specs.calling import call_on_batch
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage

_SAMPLES, _REPEATS = 4, 8


@dataclass
class Behaviour:
    random: list[Stage] = field(default_factory=list)
    """Stages whose results differ from one epoch to the next."""
    unrepeatable: list[str] = field(default_factory=list)
    """Whatever gave two results for one sample in one epoch."""

    def problems(self, split: str | None) -> Iterator[Problem]:
        if self.unrepeatable:
            yield Problem(
                "not-deterministic",
                split,
                "the same input gave different results, so a run cannot be repeated or resumed",
                "Keep no state between calls, draw only from an argument `rng`, and declare "
                "`pure` only what draws nothing.",
                self.unrepeatable,
            )


def observe(recipe: Recipe, pipeline: Pipeline) -> Behaviour:
    ops, select = [finding.op for finding in pipeline.findings], pipeline.plan.ops[0]
    tried = {it.place for op in ops if isinstance(op, Apply) for it in op.stage.walk()}
    stages = (it for stage in recipe.transforms for it in stage.walk())
    found = Behaviour([it for it in stages if _draws(it) and it.place not in tried])
    for step in range(min(len(pipeline), _SAMPLES)):
        chunk = select(Chunk(pipeline.job(step)))
        for at in range(min(len(chunk), -(-_SAMPLES // len(pipeline)))):
            with suppress(SampleError):  # Broken files are for `--deep` to report.
                _follow(ops, chunk.part(slice(at, at + 1)), found)
    if Scheduler(recipe, pipeline.index).first_digest != pipeline.runtime.scheduler.first_digest:
        found.unrepeatable.append(f"{recipe.sampler.place}: {recipe.sampler.name}")
    elif not found.unrepeatable and _vary(pipeline.batch(0) for _ in range(3)):
        found.unrepeatable.append(
            f"{recipe.collate.place}: {recipe.collate.name}, or a stage before it"
        )
    found.unrepeatable = list(dict.fromkeys(found.unrepeatable))
    return found


def _draws(stage: Stage) -> bool:
    """A stage that holds others takes an `rng` for them, and may not draw from it itself."""
    traits = stage.traits
    is_own = traits.chooses or not (traits.nests or traits.picks or traits.pure)
    return stage.func.takes_rng and is_own


class _Lucky(Draws):
    """Its first numbers are 0, so whatever has any chance of happening does."""

    def random(self, count: int | None = None) -> Any:
        numbers = super().random(count)
        return numbers * (self._used > _REPEATS)


def _is_random(op: Apply, chunk: Chunk) -> bool:
    results = _results(op, chunk, range(_REPEATS))
    if not _draws(op.stage):
        return _vary(results)
    traits = op.stage.traits
    if op.stage.func.randomness != "draws" or traits.pool or traits.by_epoch:  # Not to be tried.
        return True
    arguments = op.stage.keywords | {"rng": _Lucky(op.source.keys(chunk, op.stream))}
    lucky = to_samples(call_on_batch(op.stage.func, duplicate(chunk).data, arguments))
    return _vary(chain([lucky], results))


def _follow(ops: Sequence[Read | Apply], chunk: Chunk, found: Behaviour) -> None:
    for op in ops:
        if isinstance(op, Read):
            if op.source.index.table is None and _vary(_results(op, chunk, [0] * _REPEATS)):
                found.unrepeatable.append("the dataset")
        elif op.stage.nested:  # Every branch, however rarely it is taken.
            if op.stage not in found.random and _draws(op.stage):
                found.random.append(op.stage)
            for inner in op.stage.nested:
                _follow([replace(op, stage=it) for it in inner.stages], chunk, found)
        else:
            stage = op.stage
            if _vary(_results(op, chunk, [0] * _REPEATS)):
                found.unrepeatable.append(f"{stage.place}: {stage.name}")
            elif stage not in found.random and _is_random(op, chunk):
                found.random.append(stage)
        chunk = op(duplicate(chunk))


def _results(op: Read | Apply, chunk: Chunk, epochs: Iterable[int]) -> Iterator[Any]:
    chunks = (replace(chunk, job=replace(chunk.job, epoch=epoch)) for epoch in epochs)
    return (to_samples(op(duplicate(it)).data) for it in chunks)


def _vary(results: Iterator[Any]) -> bool:
    """Only arrays, numbers and text count. Other objects may be equal only to themselves."""
    plain = str | bytes | int | float
    values = (
        [it for it in leaves(result) if isinstance(it, plain) or hasattr(it, "dtype")]
        for result in results
    )
    first = next(values)
    return any(not same(first, other) for other in values)
