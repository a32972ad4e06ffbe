"""The ops that turn classes into examples before loading, and examples into classes after it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from batchwright.data import activity
from batchwright.data.batches import EXAMPLES, Batch, Pick, take, to_batch, to_samples
from batchwright.data.column import joined_ranges
from batchwright.data.draws import Draws
from batchwright.data.stacks import Stacks
from batchwright.errors import DataError, PluginError, explain, suggest
from batchwright.pipelines.ops.chunk import Chunk, Picked
from batchwright.pipelines.ops.stages import Apply, Source
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.sampling.order import Job
from batchwright.specs.calling import pick_loaded
from batchwright.specs.randomness import sample_keys


def episodes_in(job: Job) -> Integers:
    """For each of a job's classes, the number of its episode within the job."""
    if job.stacked:
        ways = [stop - start for edges in job.steps for start, stop in pairwise(edges)]
    else:
        ways = [stop - start for start, stop in job.steps]
    return np.arange(len(ways)).repeat(ways)


@dataclass(frozen=True)
class Expand:
    """List the examples of each class: just those that `picker` chooses, or else all of them."""

    source: Source
    picker: Apply | None
    gives_roles: bool

    @property
    def name(self) -> str:
        return self.picker.name if self.picker else "list examples"

    def __call__(self, chunk: Chunk) -> Chunk:
        job, classes = chunk.job, self.source.index.by_class
        rows = classes.rows
        starts = classes.starts[job.items]
        sizes = classes.sizes[job.items]
        if job.excluded and job.listed is None:  # No example can stand in for a listed one.
            rows, owners = (
                rows[joined_ranges(starts, sizes)],
                np.repeat(np.arange(len(sizes)), sizes),
            )
            kept = ~np.isin(rows, list(job.excluded))
            rows, sizes = rows[kept], np.bincount(owners[kept], minlength=len(sizes))
            starts = np.cumsum(sizes) - sizes
        if self.picker is None:
            owners = np.repeat(np.arange(len(sizes)), sizes)
            members = joined_ranges(np.zeros_like(sizes), sizes)
            return Chunk(job, rows[starts[owners] + members], owners, members)
        from batchwright.kernels.indexing import list_members

        picks, start = _pick(self.picker, job, sizes), 0
        listed = np.empty((3, sum(picked.total for _, picked in picks)), np.int64)
        for members, picked in picks:
            out = listed[:, start : (start := start + picked.total)]
            counts = np.full(len(sizes), picked.counts)
            if not list_members(rows, starts, sizes, counts, members, out[0], out[1], out[2]):
                raise _breach(self.picker, "pick within each class")
        chunk = Chunk(job, listed[0], listed[1], listed[2], [picked for _, picked in picks])
        if self.gives_roles:
            chunk.roles = np.repeat([it.role for _, it in picks], [it.total for _, it in picks])
        return chunk


def _pick(picker: Apply, job: Job, sizes: Integers) -> list[tuple[Integers, Picked]]:
    """Call a picking stage on the job's classes, which have these sizes."""
    names, episodes = picker.source.index.by_class.names[job.items], episodes_in(job)
    classes = {"class": names, "size": sizes, "episode": episodes}
    if job.listed is not None:
        classes["listed"] = job.listed
    try:
        given = picker.stage.func.function(classes, **_arguments(picker, job))
        picks = [_flattened(Pick(*pick)) for pick in given]
    except Exception as error:
        raise DataError(f"{picker.stage.place}: {picker.name}: {explain(error)}") from error
    for members, (counts, *_) in picks:
        is_uneven = isinstance(counts, np.ndarray)
        classes_given = np.size(counts) if is_uneven else len(members) / max(counts, 1)
        if members.ndim != 1 or classes_given != len(sizes):
            raise _breach(picker, "pick within each class")
        if is_uneven and not np.bincount(episodes, counts).all():
            raise _breach(picker, "give each episode an example in every Pick")
    return picks


def _arguments(picker: Apply, job: Job) -> dict[str, Any]:
    if not picker.stage.func.takes_rng:
        return picker.stage.keywords
    places = np.zeros(len(job.items), np.int64)
    keys = sample_keys(picker.source.seed, job.epoch, picker.stream, job.positions, places)
    return {**picker.stage.keywords, "rng": Draws(keys)}


def _flattened(pick: Pick) -> tuple[Integers, Picked]:
    counts: Any
    if isinstance(pick.members, list):
        counts, flat = np.array([len(it) for it in pick.members]), np.concatenate(pick.members)
    else:
        table = np.asarray(pick.members)
        counts, flat = table.shape[1] if table.ndim == 2 else 0, table.ravel()
    return flat.astype(np.int64, copy=False), Picked(counts, len(flat), pick.fields, pick.role)


def _breach(picker: Apply, duty: str) -> PluginError:
    return PluginError(f"{picker.stage.place}: {picker.name} must {duty}")


@dataclass(frozen=True)
class Regroup:
    source: Source
    per_object: frozenset[str]
    """Fields whose examples' values are listed, since each has its own number of objects."""
    name = "group by class"

    def __call__(self, chunk: Chunk) -> Chunk:
        count = len(chunk.job.items)
        data: Batch = {"class": self.source.index.by_class.names[chunk.job.items].tolist()}
        if chunk.picks is None:
            samples = to_samples(chunk.data)
            ends = np.cumsum(np.bincount(chunk.owners, minlength=count)).tolist()
            data[EXAMPLES] = [
                samples[start:end] for start, end in zip([0, *ends], ends, strict=False)
            ]
        else:
            examples, start = to_batch(chunk.data), 0
            if isinstance(examples, list):
                raise DataError(
                    "an episode's examples need named fields. Add the stage convert_dict."
                )
            for counts, total, fields, _ in chunk.picks:
                rows = slice(start, start := start + total)
                paths = take(examples["path"], rows) if "path" in examples else None
                for name, field in fields.items():
                    if field not in examples:
                        raise DataError(
                            f"the examples have no field {field!r} to make {name!r} from. Add a "
                            f"stage that gives it, such as load_images. {suggest(field, examples)}"
                        )
                    members, is_listed = take(examples[field], rows), field in self.per_object
                    data[name] = Stacks(members, counts, field, paths, is_listed)
        return Chunk(
            chunk.job, owners=np.arange(count), members=np.zeros(count, np.int64), data=data
        )


@dataclass(frozen=True)
class PickLoaded(Apply):
    """A picking stage that follows one on whole classes, and so finds their examples loaded."""

    def __call__(self, chunk: Chunk) -> Chunk:
        activity.note_stage(self.name)
        job, stage = chunk.job, self.stage
        try:
            classes = to_samples(chunk.data)
            return chunk.holding(
                pick_loaded(stage.func, classes, episodes_in(job), _arguments(self, job))
            )
        except Exception as error:
            raise DataError(f"{stage.place}: {stage.name}: {explain(error)}") from error
