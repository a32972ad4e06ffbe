"""Decide which leading stages are cached, and which take a few samples at a time."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from batchwright.data.batches import Batch
from batchwright.data.buffers import fresh
from batchwright.data.images import is_pixels
from batchwright.errors import SpecError
from batchwright.pipelines.cache.budget import MemoryBudget
from batchwright.pipelines.cache.encoded import share_folder
from batchwright.pipelines.cache.folder import FolderRows
from batchwright.pipelines.cache.forms import Form, form_of
from batchwright.pipelines.cache.key import NoKey
from batchwright.pipelines.cache.origins import Origins
from batchwright.pipelines.cache.store import Cache
from batchwright.pipelines.ops.caching import Cached, Siblings, Sliced
from batchwright.pipelines.ops.chunk import Op
from batchwright.pipelines.ops.slicing import Pace
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.probe import Finding
from batchwright.pipelines.sampling.index import Integers
from batchwright.registry.recipes import Recipe
from batchwright.registry.spec import CacheSpec
from batchwright.storage.folder_store import FolderStore, default_limit

_log = logging.getLogger("batchwright")

_DECODED_BYTES_AT_ONCE = 16 << 20
_CACHED_BYTES_AT_ONCE = 64 << 20


class _Prefix(NamedTuple):
    """The ops from `start` to `stop` as a thing to cache, and what one row of it looks like."""

    start: int
    stop: int
    batch: Batch
    forms: dict[str, Form]
    shapes: list[Integers]
    size: int

    @property
    def has_floats(self) -> bool:
        return any(
            "float" in str(it.dtype) or "complex" in str(it.dtype) for it in self.forms.values()
        )


def sample_ops(recipe: Recipe, findings: list[Finding]) -> tuple[Cached | None, list[Op]]:
    ops: list[Op] = [finding.op for finding in findings]
    loading = next((at for at, it in enumerate(findings) if at and _made_pixels(it)), len(ops))
    cached = None if recipe.settings.cache is False else _cached(recipe, findings)
    if cached:
        start, stop = len(cached.lead_in), len(cached.lead_in) + len(cached.ops)
        ops[start:stop] = [cached]
        loading = min(loading, start) if loading < stop else loading - len(cached.ops) + 1
    if loading < len(ops) - 1:
        first = cached if ops[loading] is cached else None
        pace = Pace(_CACHED_BYTES_AT_ONCE if first else _DECODED_BYTES_AT_ONCE)
        ops[loading:] = [Sliced(tuple(ops[loading:]), pace, first)]
    return cached, ops


def _made_pixels(finding: Finding) -> bool:
    sample = finding.sample
    return isinstance(sample, Mapping) and any(is_pixels(sample.get(it)) for it in finding.changed)


def _cached(recipe: Recipe, findings: list[Finding]) -> Cached | None:
    index, settings = findings[0].op.source.index, recipe.settings.cache
    limit: int | None
    folder, limit = (
        (settings.dir, settings.max_size) if isinstance(settings, CacheSpec) else (None, None)
    )
    if folder and ("://" in folder or os.path.isfile(folder)):
        raise SpecError(f"{recipe.place}: cache.dir must be a local folder, which {folder} is not.")
    if index.table is None or not (prefixes := _prefixes(findings)):
        return None
    budget = MemoryBudget.of(None if folder else limit)
    if folder and limit is None:
        with suppress(OSError):
            limit = default_limit(folder)
    prefix = _choose(prefixes, (limit or 0 if folder else budget.limit) // len(index))
    store, origins = None, None
    if folder and share_folder(index, prefix.size * len(index), limit or 0):
        try:
            store, origins = _on_disk(findings[: prefix.stop], prefix, folder, limit or 0)
        except (NoKey, OSError) as reason:
            _log.warning("caching in memory only, and not in %s: %s", folder, reason)
    cache = Cache(len(index.table), prefix.forms, prefix.shapes, budget, store)
    if not (cache.memory or store):
        return None
    files = None if index.paths is None else index.paths.entries
    # Other rows' class names are not at hand, unless the table has them.
    has_all_fields = not recipe.is_episodic or "class" in index.table.columns
    ops = tuple(finding.op for finding in findings)
    return Cached(
        ops[: prefix.start],
        ops[prefix.start : prefix.stop],
        {field: isinstance(it, list) for field, it in prefix.batch.items()},
        cache,
        origins,
        Siblings(index, files) if files is not None and has_all_fields else None,
        Pace(_DECODED_BYTES_AT_ONCE),
        prefix.size,
    )


def _on_disk(
    findings: list[Finding], prefix: _Prefix, folder: str, limit: int
) -> tuple[FolderRows, Origins]:
    index = findings[0].op.source.index
    assert index.table is not None
    stages = [finding.op.stage for finding in findings if isinstance(finding.op, Apply)]
    written = [
        {field for field in it.changed if isinstance(it.sample.get(field), str | os.PathLike)}
        for it in findings[1:]
    ]
    origins = Origins(index.table, stages, written, (list(prefix.batch), prefix.forms))
    store = FolderStore(folder, origins.key, limit)
    store.make_room(min((prefix.size + 128) * len(index), limit))
    return FolderRows(store, len(index.table), list(prefix.forms.values())), origins


def _choose(prefixes: list[_Prefix], room_per_row: int) -> _Prefix:
    """The longest, unless its floats do not fit and an earlier one without floats is smaller."""
    longest = prefixes[-1]
    compact = [prefix for prefix in prefixes if not prefix.has_floats][-1:]
    if longest.size <= room_per_row:
        return longest
    return min([longest, *compact], key=lambda prefix: prefix.size)


def _prefixes(findings: list[Finding]) -> list[_Prefix]:
    """Each run of leading pure stages that ends in one worth caching, and can be stored."""
    applies = [finding.op for finding in findings if isinstance(finding.op, Apply)]
    stages = (op.stage for op in applies)
    # What is done by role depends on the episode, and not on the row alone.
    pure = list(takewhile(lambda it: it.traits.pure and not it.traits.by_role, stages))
    stops = [at for at, stage in enumerate(pure, 2) if not stage.traits.cheap]
    if not stops:
        return []
    first = stops[0] - 1  # Leading cheap stages run each time.
    for start in range(first, stops[-1]):
        found = (_prefix(findings, start, stop) for stop in stops if stop > start)
        if prefixes := [prefix for prefix in found if prefix]:
            return prefixes
    return []


def _prefix(findings: list[Finding], start: int, stop: int) -> _Prefix | None:
    before, after = findings[start - 1].batch, findings[stop - 1].batch
    if before is None or after is None:
        return None
    changed = {field for finding in findings[start:stop] for field in finding.changed}
    forms = {}
    for field, column in after.items():
        is_passed_on = field in before and type(column) in (list, type(before[field]))
        if field in changed or not is_passed_on:
            if (form := form_of(column)) is None:
                return None
            forms[field] = form
    packed = [form.pack(after[field], fresh) for field, form in forms.items()]
    size = max(sum(len(it.memory) for it in packed), 1)
    shapes = [it.shapes[0] for it in packed]
    return _Prefix(start, stop, after, forms, shapes, size) if forms else None
