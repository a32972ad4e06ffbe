"""The object that `registry.build` returns."""

import atexit
import os
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from inspect import GEN_RUNNING, getgeneratorstate
from itertools import chain, islice, repeat
from typing import Any, Self

import numpy as np
from torch.utils.data import DataLoader, IterDataPipe

from batchwright.errors import SpecError
from batchwright.pipelines.adapters import dataloader, dataloader2, datapipe, node
from batchwright.pipelines.adapters.source import Counting
from batchwright.pipelines.adapters.trainers.fabric import SamplerEpochs
from batchwright.pipelines.cache.info import CacheInfo
from batchwright.pipelines.execution.executor import Executor
from batchwright.pipelines.execution.runtime import Runtime, checked_count
from batchwright.pipelines.ops.device import Destination, check_device
from batchwright.pipelines.ops.outputs import Skipped
from batchwright.pipelines.planning.changing import hand_over_cache, with_changed_stage
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.planning.planner import make_plan, with_dataset_followers
from batchwright.pipelines.planning.relabelling import relabelling
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.order import Job, Scheduler
from batchwright.pipelines.sampling.splits import open_split
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.machine import Placement
from batchwright.pipelines.system.shared_pickle import SharedPickle
from batchwright.pipelines.system.torch_modes import without_torch_modes
from batchwright.specs.recipes import Recipe, Recipes
from batchwright.specs.spec import PipelineSpec
from batchwright.specs.stages import Stage

Passes = weakref.WeakKeyDictionary[Generator[Any, None, None], int]
"""Open iterators, and the process that made each."""


def _end(passes: Passes) -> None:
    for batches, process in list(passes.items()):
        # One inherited through a fork is the parent's to end, and a running one its thread's.
        if process == os.getpid() and getgeneratorstate(batches) != GEN_RUNNING:
            batches.close()


_all_passes: Passes = weakref.WeakKeyDictionary()
atexit.register(_end, _all_passes)  # Their threads must stop before the interpreter does.


class Pipeline:
    """An iterable of batches. Each pass over it is the next epoch.

    A batch is a pure function of the spec, the data, the epoch, the step, the rank and the world
    size. `spec` is the spec with its defaults filled in, `classes` the class names by label, and
    `stages` the transforms with their arguments bound.
    """

    batch_sampler = None
    """Lightning reads this of anything that has a `sampler`."""

    @without_torch_modes
    def __init__(
        self,
        recipes: Recipes,
        split: str | None = None,
        dataset: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        recipe = recipes.choose(split)
        loader = recipe.settings.loader
        check_device(loader, recipe.place)
        if loader.timeout and loader.workers == 0:
            raise SpecError(
                f"{recipe.place}: loader.timeout needs workers to watch. Remove `workers: 0`."
            )
        fixed = _fixed_placement(recipe, rank, world_size)
        index = open_split(recipes, split, dataset)
        recipe = with_dataset_followers(recipe, index)
        recipes = replace(recipes, by_split={**recipes.by_split, split: recipe})
        self._arguments: tuple[Any, ...] = (recipes, split, dataset, rank, world_size)
        scheduler = Scheduler(recipe, index)
        ranks = (fixed or machine.detect_placement()).world_size
        plan, self.findings = make_plan(
            recipe, index, scheduler.schedule(0, 0, Placement(0, ranks))
        )
        identity = {
            "split": split or "",
            "samples": len(index),
            "data": index.digest(),
            "seed": recipe.settings.seed,
            "sampler": recipe.sampler.name,
            "order": scheduler.first_digest,
            "fixed": scheduler.is_fixed,
        }
        self.runtime = Runtime(plan, scheduler, fixed, identity)
        self.shared_runtime, self._executor = SharedPickle(self.runtime), Executor(plan)
        self._passes: Passes = weakref.WeakKeyDictionary()

        self.spec: PipelineSpec = _with_batch_size(recipes.spec, split, scheduler.batch_size)
        self.stages: tuple[Stage, ...] = recipe.transforms
        self._relabel = relabelling(index.classes, self.stages)
        self.classes: list[str] | None = self._relabel.classes

    def __iter__(self) -> Iterator[Any]:
        return self.start_pass(Runtime.counting)

    def start_pass(self, counting: Counting) -> Iterator[Any]:
        """For an adapter that decides when a batch counts as delivered."""
        self.runtime.begin()
        batches = self._pass(counting)
        self._passes[batches] = _all_passes[batches] = os.getpid()
        return batches

    def _pass(self, counting: Counting) -> Generator[Any, None, None]:
        runtime = self.runtime
        runtime.plan  # noqa: B018  Raises if closed.
        runtime.begin()  # Again, since state may be loaded between iter() and next().
        schedule = runtime.current()
        with closing(self._executor.batches(schedule, runtime.skipped)) as batches:
            yield from counting(runtime, schedule, batches)

    def steps(self, count: int) -> Iterator[Any]:
        """The next `count` batches, from the last delivered one on and across epochs."""
        count = checked_count(count, "a number of steps")
        if not len(self):
            raise SpecError("this rank has no steps. Choose another `distributed.remainder`.")
        return self._steps(count)

    def _steps(self, count: int) -> Iterator[Any]:
        self.runtime.cursor.restore(self.runtime.cursor.checkpoint())
        yield from islice(chain.from_iterable(repeat(self)), count)

    def __len__(self) -> int:
        """Steps in a whole epoch on this rank."""
        return self.runtime.steps_per_epoch()

    @property
    def num_samples(self) -> int:
        """The samples in this split, on all ranks together."""
        return int(self.runtime.identity["samples"])

    @property
    def labels(self) -> Integers | None:
        """Each sample's label, with -1 for none. It is read-only."""
        labels = self._relabel(self.index.labels)
        return None if labels is None else np.broadcast_to(labels, labels.shape)

    @property
    def class_counts(self) -> Integers | None:
        """How many samples each of `classes` has in this split."""
        labels = self.labels
        if labels is None or self.classes is None:
            return None
        return np.bincount(labels[labels >= 0], minlength=len(self.classes))

    @property
    def plan(self) -> Plan:
        return self.runtime.plan

    @property
    def index(self) -> Index:
        return self.plan.index

    @property
    def skipped(self) -> list[Skipped]:
        """The samples that `on_error: skip` has left out in the latest pass, with the reasons."""
        return list(self.runtime.skipped.values())

    def cache_info(self) -> CacheInfo:
        """The `samples` and `bytes` that the cache holds, and its `hits` and `misses` so far."""
        cache = self.plan.cached and self.plan.cached.cache
        return cache.info() if cache else CacheInfo()

    def batch(self, step: int, epoch: int = 0) -> Any:
        """Any batch of any epoch, without running those before it or moving the pipeline."""
        outputs = self.plan.prepare(self.job(step, epoch))
        (batch,) = self.plan.deliver(outputs, {}, Destination.of(self.plan.loader))
        return batch

    def job(self, step: int, epoch: int = 0) -> Job:
        """Which items make up a step."""
        epoch = checked_count(epoch, "an epoch")
        schedule = self.runtime.scheduler.schedule(epoch, 0, self.runtime.placement())
        if not -len(schedule) <= step < len(schedule):
            raise IndexError(f"there is no step {step}: an epoch has {len(schedule)} on this rank")
        return schedule.job([step % len(schedule)])

    @without_torch_modes
    def change_stage(self, stage: str | int, /, **arguments: Any) -> None:
        """Give a transform, by name or number, new arguments from the next pass on.

        The position is kept, and so is the cache unless it holds that stage's results.
        """
        (recipes, split, *rest), runtime, old = self._arguments, self.runtime, self.plan
        complete = partial(with_dataset_followers, index=old.index)
        recipes = with_changed_stage(recipes, split, stage, arguments, complete)
        recipe, ranks = recipes.choose(split), runtime.placement().world_size
        if recipe.settings.transforms == self._arguments[0].choose(split).settings.transforms:
            return
        first = runtime.scheduler.schedule(0, 0, Placement(0, ranks))
        plan, self.findings = make_plan(recipe, old.index, first)
        hand_over_cache(old.cached, plan.cached)
        self._executor.close()
        runtime.replace_plan(plan)
        runtime.scheduler.pool_size = recipe.pool_size
        self._executor, self._arguments = Executor(plan), (recipes, split, *rest)
        self.spec = _with_batch_size(recipes.spec, split, runtime.scheduler.batch_size)
        self.stages = recipe.transforms
        self._relabel = relabelling(plan.index.classes, self.stages)
        self.classes = self._relabel.classes

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch. It is the same on every rank."""
        return self.runtime.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved position, on any number of workers or ranks."""
        self.runtime.load_state_dict(state)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next pass this epoch, from `step` on or from a place just restored within it."""
        self.runtime.set_epoch(epoch, step)

    @property
    def sampler(self) -> SamplerEpochs:
        """Where trainers look for a `set_epoch` to call."""
        return SamplerEpochs(self)

    def datapipe(self) -> IterDataPipe[Any]:
        """The plan as a graph that yields whole batches and shards itself across workers."""
        return datapipe.graph(self.shared_runtime)

    def dataloader(self, **options: Any) -> DataLoader[Any]:
        """A `DataLoader`. Without `num_workers` it runs as the spec's `loader` says."""
        return dataloader.dataloader(self, options)

    def dataloader2(self, **options: Any) -> Any:
        """A `DataLoader2`, which needs the extra `batchwright[dataloader2]`."""
        return dataloader2.dataloader2(self, options)

    def node(self) -> Any:
        """A `torchdata.nodes` node."""
        return node.node(self)

    def close(self) -> None:
        """Release the workers and the cache. The state can still be saved."""
        _end(self._passes)
        self._executor.close()
        plan, self.runtime.open_plan = self.runtime.open_plan, None
        if plan is not None:
            plan.collate.buffers.clear()
            if plan.cached and plan.cached.cache:
                plan.cached.cache.close()
                plan.cached.cache = None
        self.runtime.cursor.unshare()
        self.shared_runtime.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, self._arguments, self.runtime.cursor.private_copy()

    def __setstate__(self, cursor: Any) -> None:
        self.runtime.cursor, self.runtime.revision = cursor, cursor.revision

    def __repr__(self) -> str:
        stages = ", ".join(stage.name for stage in self.stages)
        return f"<Pipeline of {self.num_samples:,} samples: {stages}>"

    def _repr_png_(self) -> bytes | None:
        from batchwright.pipelines.preview import notebook_picture

        return notebook_picture(self)


def _fixed_placement(recipe: Recipe, rank: int | None, world_size: int | None) -> Placement | None:
    if rank is None and world_size is None:
        return Placement() if recipe.settings.distributed is False else None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise SpecError(
            f"rank={rank}, world_size={world_size}: give both, with 0 <= rank < world_size."
        )
    return Placement() if recipe.settings.distributed is False else Placement(rank, world_size)


def _with_batch_size(spec: PipelineSpec, split: str | None, batch_size: int | None) -> PipelineSpec:
    if split is None:
        return spec.model_copy(update={"batch_size": batch_size})
    if spec.splits[split].batch_size == batch_size:
        return spec
    part = spec.splits[split].model_copy(update={"batch_size": batch_size})
    return spec.model_copy(update={"splits": {**spec.splits, split: part}})
