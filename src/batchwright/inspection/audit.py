"""Read every sample, and find those that are broken, do not fit their fields, or are copies."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from batchwright.data.batches import Batch, to_samples, to_values, with_images
from batchwright.data.images import Images, is_pixels
from batchwright.errors import DataError, explain
from batchwright.followers.coordinates import Boxes
from batchwright.followers.group import Followers
from batchwright.followers.moves import Mirror
from batchwright.inspection.problems import AdviceKind, Problem, ProblemKind
from batchwright.inspection.sweep import Progress, sweep
from batchwright.pipelines.ops.chunk import Chunk, Op, SampleError, run
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.pipeline import Pipeline
from batchwright.specs.following import followers_of, takes_masks
from batchwright.specs.recipes import may_share_rows
from batchwright.specs.stages import Stage

_OVERHANG = 2
"""In pixels. Tools that count from 1 put boxes a little over the edge."""
_WORDS: dict[ProblemKind | AdviceKind, tuple[str, str]] = {
    "broken-file": (
        "sample(s) cannot be read",
        "Replace or remove them, or set `loader: {on_error: skip}`.",
    ),
    "unfit-fields": (
        "sample(s) have a mask, pair, boxes or points that do not fit their image",
        "Correct or remove them.",
    ),
    "cut-boxes": (
        "sample(s) have boxes that are empty or reach outside the picture, and are dropped or cut",
        "If there are many, check the boxes' `format`, and that the pictures were not scaled.",
    ),
    "identical-images": (
        "image(s) are identical to one in another split",
        "Remove one of each pair.",
    ),
    "copies": ("image(s) are identical to another in this split", "Remove one of each pair."),
}
Cases = list[tuple[ProblemKind | AdviceKind, str]]


def audit(pipelines: Mapping[str | None, Pipeline], advance: Progress) -> Iterator[Problem]:
    seen: dict[bytes, dict[str | None, str]] = {}
    for split, pipeline in pipelines.items():
        cases: Cases = []
        apart = {
            it
            for it in pipelines
            if it and split and it != split and not may_share_rows(pipeline.spec, it, split)
        }
        for digests, faults in sweep(pipeline, _Reader(pipeline), advance):
            cases += faults
            for digest, name in digests:
                holders = seen.setdefault(digest, {})
                if holders.setdefault(split, name) != name:
                    cases.append(("copies", f"{holders[split]} and {name}"))
                for it in apart & holders.keys():
                    cases.append(("identical-images", f"{holders[it]} ({it}) and {name} ({split})"))
        for kind, (message, remedy) in _WORDS.items():
            if own := list(dict.fromkeys(case for it, case in cases if it == kind)):
                yield Problem(kind, split, f"{len(own):,} {message}", remedy, own)


class _Reader:
    """Loads a sample with its fields, takes a digest of its image, and sees whether they fit."""

    def __init__(self, pipeline: Pipeline) -> None:
        findings, self._source = pipeline.findings, pipeline.plan.source
        applied = [it.op.stage for it in findings if isinstance(it.op, Apply)]
        self._others = {"label", *(name for it in applied for name in followers_of(it).fields)}
        arrays = [_arrays(it.sample, self._others) for it in findings]
        # The first step that gives pixels, or else the first that gives any array.
        ranks = [(any(map(is_pixels, it)), bool(it)) for it in arrays]
        count = ranks.index(max(ranks)) + 1
        self._first: list[Op] = [it.op for it in findings[:count]]
        later = [it.op for it in findings[count:] if isinstance(it.op, Apply)]
        self._further = list(
            takewhile(lambda op: not any(map(takes_masks, op.stage.walk())), later)
        )
        stages = [*(op.stage for op in later), pipeline.plan.collate.stage]
        self._user = next(
            (it for one in stages for it in one.walk() if takes_masks(it)), stages[-1]
        )
        """The first stage that is told of the fields."""
        if not followers_of(self._user):
            self._further = list(takewhile(lambda op: op.stage.traits.gives_mask, later))

    def __call__(self, chunk: Chunk) -> tuple[list[tuple[bytes, str]], Cases]:
        digests, cases = [], Cases()
        for at in range(len(chunk)):
            name = self._source.name_of(chunk, at)
            try:
                loaded = run(self._first, chunk.part(slice(at, at + 1)))
                if arrays := _arrays(to_samples(loaded.data)[0], self._others):
                    pixels = np.ascontiguousarray(arrays[0])
                    key = str(pixels.shape).encode()
                    digests.append(
                        (hashlib.blake2b(pixels.data, digest_size=16, key=key).digest(), name)
                    )
                batch = with_images(run(self._further, loaded).data)
            except SampleError as error:
                cases.append(("broken-file", str(error)))
                continue
            try:
                if isinstance(batch, dict) and _has_cut_boxes(batch, self._user):
                    cases.append(("cut-boxes", name))
            except (ValueError, DataError) as error:
                cases.append(("unfit-fields", f"{name}: {explain(error)}"))
        return digests, cases


def _has_cut_boxes(batch: Batch, stage: Stage) -> bool:
    """Raises what a stage would if a field does not fit."""
    followers = Followers({name: it for name, it in followers_of(stage).items() if name in batch})
    if not isinstance(batch.get(stage.field), Images):
        return False
    prepared = followers.prepared(batch, stage.field)
    moved = Followers({name: it for name, it in followers.items() if it.is_moved})
    moved.move(prepared, stage.field, Mirror(False))
    for name, kind in followers.of_kind(Boxes).items():
        (kept,) = prepared[name]
        if (stored := to_values(batch[name])[0]) is not None and kept.size != np.size(stored):
            return True
        if (
            not kind.normalized
            and (abs(kind.prepare(batch[name], name, None)[0] - kept) > _OVERHANG).any()
        ):
            return True
    return False


def _arrays(sample: Any, others: set[str]) -> list[Any]:
    if isinstance(sample, Mapping):
        sample = [value for field, value in sample.items() if field not in others]
    values = sample if isinstance(sample, tuple | list) else [sample]
    return sorted(
        (value for value in values if getattr(value, "ndim", 0)), key=is_pixels, reverse=True
    )
