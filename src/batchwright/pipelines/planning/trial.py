"""What `build` tries on real data, so that mistakes show before training."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchwright.data.batches import describe, same
from batchwright.data.stacking import stack
from batchwright.errors import DataError, SpecError, explain
from batchwright.memory import require_memory
from batchwright.pipelines.ops.chunk import Chunk, SampleError
from batchwright.pipelines.ops.stages import Apply, Read
from batchwright.pipelines.planning.episodes import first_episodes
from batchwright.pipelines.planning.misfits import Misfit, misfit, require_field
from batchwright.pipelines.planning.probe import Finding
from batchwright.pipelines.planning.slips import refuse_slips
from batchwright.pipelines.sampling.index import Index
from batchwright.pipelines.sampling.order import Job, Schedule
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage, Stages

_TRIAL_SAMPLES = 8
_ITEMS_SEARCHED = 1 << 21


def job_of(items: Any) -> Job:
    return Job(0, items, np.arange(len(items)), [[0, len(items)]])


@dataclass(frozen=True)
class Trial:
    """Passes one real sample through the stages. Its trace gives the planner forms and costs."""

    read: Read
    samples_per_step: float
    seen: dict[Stage, Finding] = field(default_factory=dict)
    """A finding for each stage, at any depth."""

    def run(
        self, applies: list[Apply], candidates: Chunk, collate: Stage | None, tries: int
    ) -> list[Finding]:
        """The trace of the first candidate that passes."""
        errors: list[Exception] = []
        for at in range(min(len(candidates), tries)):
            try:
                read = Finding.of(self.read, candidates.part(slice(at, at + 1)))
                trace = self._follow([read], applies)
            except (SampleError, Misfit) as error:
                errors.append(error)
                continue
            self._require_room(trace)
            if self.samples_per_step > 1:
                self._check_choices(trace, applies, collate)
            return trace
        raise errors[0]

    def _follow(self, earlier: list[Finding], applies: Sequence[Apply]) -> list[Finding]:
        trace = list(earlier)
        for at, op in enumerate(applies):
            require_field(op.stage, trace, [it.stage for it in applies[at + 1 :]])
            refuse_slips(op.stage, trace)
            for inner in op.stage.nested:  # Also those that this sample would not go through.
                self._follow(trace, [replace(op, stage=it) for it in inner.stages])
            try:
                trace.append(Finding.of(op, trace[-1].after))
                self.seen.setdefault(op.stage, trace[-1])
            except SampleError as error:
                if isinstance(error.__cause__, DataError):
                    raise
                raise misfit(error, op.stage, trace) from error.__cause__
        return trace

    def _require_room(self, trace: list[Finding]) -> None:
        """Refuse a step that cannot fit, while its pixels are still only described."""
        size = trace[-1].bytes
        if blamed := next((it.op for it in trace[1:] if 4 * it.bytes >= size), None):
            assert isinstance(blamed, Apply)
            what = f"{blamed.stage.place}: one step's {self.samples_per_step:,.0f} samples"
            remedy = "Lower `batch_size`, or the sizes in the stages."
            require_memory(size * self.samples_per_step, what, remedy)

    def _check_choices(
        self, trace: list[Finding], applies: list[Apply], collate: Stage | None
    ) -> None:
        """Take each branch of each choice, however rare, and batch its result with another."""
        for at, apply in enumerate(applies):
            for chooser, forced in _forced(apply.stage):
                rest = [replace(apply, stage=forced), *applies[at + 1 :]]
                pair = [trace[-1].sample, self._follow(trace[: at + 1], rest)[-1].sample]
                try:
                    with collate.seeding() if collate else nullcontext():
                        (collate or stack)(deepcopy(pair))
                except Exception as error:
                    if not same(*map(_outline, pair)):  # Or else the first batch will say why.
                        raise SpecError(
                            f"{chooser.place}: the choices of {chooser.name} give samples that "
                            f"cannot share a batch: {explain(error)}"
                        ) from error


def _outline(sample: Any) -> Any:
    parts = sample.items() if isinstance(sample, Mapping) else ()
    return {field: describe(value) for field, value in parts}


def _forced(stage: Stage) -> Iterator[tuple[Stage, Stage]]:
    """For each branch at any depth: who chooses it, and `stage` made to take it always."""

    def taking(old: Stages, new: Stages) -> Stage:
        return stage.with_nested(lambda it: new if stage.traits.chooses or it is old else it)

    for branch in stage.nested:
        if stage.traits.chooses:
            yield stage, taking(branch, branch)
        for at, inner in enumerate(branch.stages):
            for chooser, forced in _forced(inner):
                stages = (*branch.stages[:at], forced, *branch.stages[at + 1 :])
                yield chooser, taking(branch, replace(branch, stages=stages))


def trial_job(recipe: Recipe, first: Schedule, index: Index) -> Job:
    """A small batch, to try the collate. A collate of a list of samples gets a real one."""
    real = first.job([0])
    if not recipe.collate.traits.whole_batch:
        return real
    if recipe.is_episodic:
        return replace(first_episodes(first, 1), stacked=first.stacked)
    stages = (inner for outer in recipe.transforms for inner in outer.walk())
    is_quick = index.table and all(stage.traits.whole_batch for stage in stages)
    # Samples from far apart are the likeliest to differ in size.
    count = min(_TRIAL_SAMPLES, len(real.items)) if is_quick else 1
    spread = np.linspace(0, len(first.order.items) - 1, count).astype(np.int64)
    labels, edges = index.labels, [[0, count]]
    if is_quick and labels is not None:
        # The highest label is the one that a `num_classes` fails on.
        spread = np.append(spread, labels[first.order.items[:_ITEMS_SEARCHED]].argmax())
        edges.append([count, count + 1])
    return Job(0, first.order.items[spread], spread, edges)
