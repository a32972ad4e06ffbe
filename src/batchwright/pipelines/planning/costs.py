"""What a sample costs, estimated from the trial's trace."""

from dataclasses import dataclass

from batchwright.pipelines.ops.caching import Cached
from batchwright.pipelines.ops.stages import Apply, Read
from batchwright.pipelines.planning.probe import Finding
from batchwright.specs.recipes import Recipe


@dataclass(frozen=True)
class Costs:
    """Estimates, which choose how to run, and never what comes out."""

    samples_per_item: float
    bytes_in: int
    """What a sample reads when the cache is warm."""
    bytes_out: int
    python_seconds: float
    """Time that a sample holds the GIL, outside the cached prefix."""
    fill_seconds: float
    """Time that it holds the GIL when it misses the cache."""
    free_seconds: float
    """Time that it spends in per-sample stages that release the GIL."""
    needs_own_process: bool
    """Some code may use the global generators, which threads would share with the trainer."""
    fills_in_own_process: bool
    """So may a cached dataset, until the cache holds all of its samples."""
    is_deferred: bool
    """With a warm cache, no pixel is written before the collate."""


def estimate(
    recipe: Recipe,
    findings: list[Finding],
    cached: Cached | None,
    on_classes: list[Apply],
    samples_per_item: float,
) -> Costs:
    python = fill = free = 0.0
    is_deferred = cached is not None and not on_classes
    bytes_in, stages = findings[0].bytes, [recipe.collate, *(apply.stage for apply in on_classes)]
    if not all(stage.traits.releases_gil for stage in stages):
        python += findings[-1].bytes * 2e-10 + 1e-5  # Not timed: a guess at one pass over it.
    for finding in findings:
        op = finding.op
        is_cached = cached is not None and any(op is other for other in cached.ops)
        if isinstance(op, Read) and is_cached:
            fill += finding.seconds
        elif isinstance(op, Read):
            python += 0 if op.source.index.table else finding.seconds
        elif op.stage.traits.suits_threads:
            free += 0 if op.stage.traits.whole_batch else finding.seconds
        elif is_cached:
            fill += finding.seconds
        else:
            python += finding.seconds
        is_deferred &= (
            is_cached or finding.is_deferred or not finding.changed or isinstance(op, Read)
        )
        bytes_in = finding.bytes if is_cached else bytes_in
    is_table = findings[0].op.source.index.table is not None
    shares_generators = any(
        s.traits.may_use_global_generators for s in (*recipe.transforms, recipe.collate)
    )
    return Costs(
        samples_per_item,
        bytes_in,
        findings[-1].bytes,
        python,
        fill,
        free,
        shares_generators or not (is_table or cached),
        not is_table,
        is_deferred,
    )
