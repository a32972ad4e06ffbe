"""Samplers whose items are classes, and whose batches are episodes."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveInt

import batchwright as bw
from batchwright.plugins.samplers.items import require_room

_log = logging.getLogger("batchwright")


def _rising(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] > ends[1]:
        raise ValueError(f"the smaller number comes first: write [{ends[1]}, {ends[0]}]")
    return ends


Range = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_rising)]


def _traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"fixed": arguments["fixed"], "smallest_class": arguments["min_class_size"] or 0}


@bw.sampler(per_class=True, draws_afresh=True, refine=_traits)
def episodic(
    size: int,
    *,
    classes: Sequence[str],
    rng: np.random.Generator,
    by_class: bw.ByClass | None = None,
    n_way: PositiveInt | Range,
    n_episodes: Annotated[int, Field(gt=0, le=10_000_000)] = 100,
    within: str | list[str] | None = None,
    min_class_size: PositiveInt | None = None,
    fixed: bool = False,
) -> Any:
    """Draw `n_way` different classes per episode. `fixed` repeats the episodes every epoch.

    `n_way: [5, 50]` draws each episode's number of classes, up to as many as there are. `within`
    names a field, such as `source`, or `alphabet`: an episode draws one of its values, and takes
    only classes that have it. With a list, it draws a value of each field in turn. A class with
    fewer than `min_class_size` examples is never drawn.
    """
    fewest, most = (n_way, n_way) if isinstance(n_way, int) else n_way
    usable, fields = np.arange(size), [within] if isinstance(within, str) else within or []
    if by_class is None and (fields or min_class_size):
        raise ValueError("`within` and `min_class_size` need the argument `by_class`")
    if by_class and min_class_size:
        usable = np.flatnonzero(by_class.sizes >= min_class_size)
    if fewest > len(usable):
        which = f" of {min_class_size} examples or more" if min_class_size else ""
        raise ValueError(
            f"n_way is {n_way if fewest == most else [fewest, most]}, but there are only "
            f"{len(usable)} classes{which}: {bw.some_of([classes[at] for at in usable.tolist()])}. "
            f"Lower n_way{' or min_class_size' if which else ''}"
        )
    require_room(n_episodes * min(most, size), "`n_episodes`")
    draws = bw.Draws.from_generator(rng, n_episodes)
    starts, counts = np.zeros(1, np.int64), np.array([len(usable)])
    if by_class and fields:
        known, key = _known.setdefault(by_class, {}), (tuple(fields), min_class_size or 0, fewest)
        usable, sizes, chances = known[key] = known.get(key) or _groups(by_class, *key)
        drawn = np.searchsorted(chances.cumsum(), draws.random() * chances.sum(), side="right")
        drawn = np.minimum(drawn, len(sizes) - 1)
        starts, counts = (sizes.cumsum() - sizes)[drawn], sizes[drawn]
    if fewest == most:
        return usable[starts[:, None] + draws.choose(counts, most)]
    ways = fewest + draws.integers(np.minimum(counts, min(most, size)) - fewest + 1)
    places = zip(np.broadcast_to(starts, n_episodes), draws.choose_each(counts, ways), strict=True)
    return [usable[start + chosen] for start, chosen in places]


class _Groups(NamedTuple):
    """The sets of classes that an episode may be drawn from."""

    classes: NDArray[np.int64]
    """Those of the first group, then those of the second, and so on."""
    sizes: NDArray[np.int64]
    chances: NDArray[np.float64]


_known: WeakKeyDictionary[bw.ByClass, dict[Any, _Groups]] = WeakKeyDictionary()
"""Grouping thousands of classes takes longer than a warm epoch."""


def _groups(
    by_class: bw.ByClass, fields: tuple[str, ...], min_class_size: int, fewest: int
) -> _Groups:
    columns = [_values(by_class, field) for field in fields]
    groups: dict[tuple[Any, ...], list[int]] = {}
    for at, key in enumerate(zip(*columns, strict=True)):
        groups.setdefault(key, []).extend([at] if by_class.sizes[at] >= min_class_size else [])
    kept = {key: members for key, members in groups.items() if len(members) >= fewest}
    if small := [f"{key[-1]!r} has {len(groups[key])}" for key in groups if key not in kept]:
        problem = f"an episode needs {fewest} classes of one {fields[-1]}, but {bw.some_of(small)}"
        sources = [
            at for at, field in enumerate(fields) if field in ("source", by_class.part_field)
        ]
        # A source is in the spec because it is meant to be drawn.
        if not kept or any({key[at] for key in kept} != set(columns[at]) for at in sources):
            raise ValueError(f"{problem}. Lower n_way{' or min_class_size' * bool(min_class_size)}")
        _log.warning("%s. Those are never drawn.", problem)
    chances = np.ones(len(kept))
    for depth in range(len(fields)):
        choices = Counter(key[:-1] for key in {key[: depth + 1] for key in kept})
        chances /= [choices[key[:depth]] for key in kept]
    members = list(kept.values())
    return _Groups(np.concatenate(members), np.array(list(map(len, members))), chances)


def _values(by_class: bw.ByClass, field: str) -> list[Any]:
    if field != "alphabet" or field in by_class.fields:
        return list(by_class.column(field).tolist())
    alphabets = [bw.split_rotation(name)[0].rpartition("/")[0] for name in by_class.names]
    if not any(alphabets):
        raise ValueError(
            "`within: alphabet` needs a field of that name, or classes named like "
            f"Greek/character01, but they are {bw.some_of(by_class.names, 3)}"
        )
    return alphabets
