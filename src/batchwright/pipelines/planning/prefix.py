"""Decide which leading stages are cached, and which take a few samples at a time."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from batchwright.data.batches import Batch, describe, to_values
from batchwright.data.buffers import fresh
from batchwright.data.forms import Form
from batchwright.data.images import Codec, is_pixels
from batchwright.errors import SpecError
from batchwright.pipelines.cache.budget import MemoryBudget
from batchwright.pipelines.cache.encoded import share_folder
from batchwright.pipelines.cache.forms import form_of
from batchwright.pipelines.cache.key import NoKey
from batchwright.pipelines.cache.origins import Origins
from batchwright.pipelines.cache.store import Cache
from batchwright.pipelines.ops.caching import Cached, Siblings, Sliced
from batchwright.pipelines.ops.chunk import Op
from batchwright.pipelines.ops.slicing import Pace
from batchwright.pipelines.ops.stages import Apply, Read, with_earlier_ops
from batchwright.pipelines.planning.probe import Finding
from batchwright.pipelines.planning.repeatable import require_repeatable
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.system import machine
from batchwright.specs.following import followers_of
from batchwright.specs.recipes import Recipe
from batchwright.specs.spec import CacheSpec
from batchwright.specs.stages import Stage
from batchwright.storage.folder_store import FolderStore, default_limit

_log = logging.getLogger("batchwright")

_DECODED_BYTES_AT_ONCE = 16 << 20
_CACHED_BYTES_AT_ONCE = 64 << 20
_RECORD_OVERHEAD = 256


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
        return any(form.has_floats for form in self.forms.values())


def sample_ops(recipe: Recipe, findings: list[Finding]) -> tuple[Cached | None, list[Op]]:
    ops: list[Op] = [finding.op for finding in findings]
    loading = next((at for at, it in enumerate(findings) if at and _made_pixels(it)), len(ops))
    cached = None if recipe.settings.cache is False else _cached(recipe, findings)
    if cached:
        start, stop = len(cached.lead_in), len(cached.lead_in) + len(cached.ops)
        ops[start:stop] = [cached]
        loading = min(loading, start) if loading < stop else loading - len(cached.ops) + 1
    ops = with_earlier_ops(ops)
    if loading < len(ops) - 1:
        first = cached if ops[loading] is cached else None
        pace = Pace(_CACHED_BYTES_AT_ONCE if first else _DECODED_BYTES_AT_ONCE)
        ops[loading:] = [Sliced(tuple(ops[loading:]), pace, first)]
    return cached, ops


def _made_pixels(finding: Finding) -> bool:
    sample = finding.sample
    return isinstance(sample, Mapping) and any(is_pixels(sample.get(it)) for it in finding.changed)


def _cached(recipe: Recipe, findings: list[Finding]) -> Cached | None:
    source, settings = findings[0].op.source, recipe.settings.cache
    index, settings = source.index, settings if isinstance(settings, CacheSpec) else CacheSpec()
    folder = settings.dir
    if folder and ("://" in folder or os.path.isfile(folder)):
        raise SpecError(f"{recipe.place}: cache.dir must be a local folder, which {folder} is not.")
    if index.table is not None:
        prefixes = _prefixes(findings)
        # In an episode, samples are given their class's name.
        context: Any = index.classes if recipe.is_episodic else None
    elif settings.dataset:
        context = _dataset_identity(Read(source), settings.dataset, recipe.place)
        prefixes = _dataset_prefixes(findings, recipe.place)
    else:
        return None
    if not prefixes:
        return None
    memory = settings.memory if folder or settings.memory is not None else settings.max_size
    limit = _folder_limit(folder, settings.max_size) if folder else MemoryBudget.of(memory).total
    if not folder and any(
        it.traits.version is None for it in _stages(findings[: prefixes[-1].stop])
    ):
        limit //= machine.local_ranks()
    prefix = _choose(prefixes, limit // len(index))
    origins = _origins(findings[: prefix.stop], prefix, context)
    make = partial(Cache, index, prefix.forms, prefix.shapes, origins, memory)
    cache = None
    if folder and share_folder(index, prefix.size * len(index), limit):
        try:
            cache = _in_folder(make, FolderStore(folder, origins.name, limit), prefix, len(index))
        except (NoKey, OSError) as reason:
            _log.warning("caching in memory only, and not in %s: %s", folder, reason)
    if not ((cache := cache or make(None)).memory or cache.folder):
        return None
    cache.meet_ranks()
    files = None if index.paths is None else index.paths.entries
    # Other rows' class names are not at hand, unless the table has them.
    has_all_fields = not recipe.is_episodic or "class" in origins.columns
    ops = tuple(finding.op for finding in findings)
    return Cached(
        ops[: prefix.start],
        ops[prefix.start : prefix.stop],
        {field: isinstance(it, list) for field, it in prefix.batch.items()},
        cache,
        Siblings(index, files) if files is not None and has_all_fields else None,
        Pace(_DECODED_BYTES_AT_ONCE),
        prefix.size,
    )


def _folder_limit(folder: str, given: int | None) -> int:
    with suppress(OSError):
        return default_limit(folder) if given is None else given
    return 0


def _in_folder(
    make: Callable[[FolderStore], Cache], store: FolderStore, prefix: _Prefix, samples: int
) -> Cache:
    expected = min((prefix.size + _RECORD_OVERHEAD) * samples, store.limit)
    store.make_room(expected)
    cache = make(store)
    # Records of files that have changed or gone stay until their room is needed.
    if store.room() < min(expected, store.size) and cache.holds_mostly_stale():
        store.clear()
        return make(store)
    return cache


def _stages(findings: list[Finding]) -> list[Stage]:
    return [finding.op.stage for finding in findings if isinstance(finding.op, Apply)]


def _origins(findings: list[Finding], prefix: _Prefix, context: Any) -> Origins:
    table = findings[0].op.source.index.table
    written = [
        {field for field in it.changed if isinstance(it.sample.get(field), str | os.PathLike)}
        for it in findings[1:]
    ]
    return Origins(
        table.columns if table else {}, _stages(findings), written, prefix.forms, context
    )


def _dataset_identity(read: Read, name: str | bool, place: str) -> Any:
    """The samples are a guard against one name for two datasets, such as train and valid."""
    samples, index = require_repeatable(read, place), read.source.index
    if name is True:
        return NoKey(
            "the dataset has no name. Write one that changes with its contents, as in "
            "`cache: {dataset: scans-v1}`."
        )
    return name, len(index.dataset), index.classes, samples


def _choose(prefixes: list[_Prefix], room_per_row: int) -> _Prefix:
    """The longest if it fits. Or else an encoded one or the last without floats, if smaller."""
    longest = prefixes[-1]
    compact = [prefix for prefix in prefixes if not prefix.has_floats][-1:]
    if longest.size <= room_per_row:
        return longest
    encoded = [it for it in prefixes if any(isinstance(form, Codec) for form in it.forms.values())]
    return min([longest, *compact, *encoded], key=lambda prefix: prefix.size)


def _stops(findings: list[Finding]) -> list[int]:
    """The ends of the runs of leading pure stages whose last is worth caching."""
    # What is done by role depends on the episode, and not on the row alone.
    pure = takewhile(lambda it: it.traits.pure and not it.traits.by_role, _stages(findings))
    return [at for at, stage in enumerate(pure, 2) if not stage.traits.cheap]


def _prefixes(findings: list[Finding]) -> list[_Prefix]:
    """Those runs that can be stored. Leading cheap stages are left to run each time."""
    stops = _stops(findings)
    for start in range(stops[0] - 1, stops[-1]) if stops else ():
        found = (_prefix(findings, start, stop) for stop in stops if stop > start)
        if prefixes := [prefix for prefix in found if prefix]:
            return prefixes
    return []


def _dataset_prefixes(findings: list[Finding], place: str) -> list[_Prefix]:
    """They start with the dataset, and go at least as far as its samples have named fields."""
    named = next((at for at, it in enumerate(findings, 1) if it.batch is not None), 1)
    is_pure = all(stage.traits.pure for stage in _stages(findings[:named]))
    stops = sorted({named, *_stops(findings)}) if is_pure else []
    if prefixes := [prefix for stop in stops if (prefix := _prefix(findings, 0, stop))]:
        return prefixes
    fields = findings[named - 1].batch or {}
    if is_pure and (odd := [name for name, it in fields.items() if form_of(it) is None]):
        raise SpecError(
            f"{place}: `cache.dataset` cannot keep {odd[0]!r}, which is "
            f"{describe(to_values(fields[odd[0]])[0])}. Give it as an image, an array, a tensor, a "
            "number, text or a list."
        )
    raise SpecError(
        f"{place}: `cache.dataset` needs samples that are dicts of images, arrays, tensors, "
        "numbers or text. If they are tuples, start `transforms` with convert_dict."
    )


def _prefix(findings: list[Finding], start: int, stop: int) -> _Prefix | None:
    before, after = findings[start - 1].batch if start else {}, findings[stop - 1].batch
    if before is None or after is None:
        return None
    changed = {field for finding in findings[start:stop] for field in finding.changed}
    for stage in _stages(findings[start:stop]):  # It may have left just this sample as it was.
        changed.update(followers_of(stage).fields if stage.traits.moves_pixels else ())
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
