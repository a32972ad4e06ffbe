"""Stages that divide a class into support and query examples."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

import batchwright as bw

Counts = NDArray[np.int64]
Count = Annotated[int, Field(gt=0, le=2**31)]

_SMALL_CLASSES = "leave those classes out with the sampler's `min_class_size`"


class Imbalanced(BaseModel):
    """Queries shared out unequally among an episode's classes (Veilleux et al., 2021)."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    total: Count
    dirichlet: Annotated[float, Field(gt=0, le=1e9)]
    """The concentration of the shares: the higher, the more nearly equal they are."""


def _names_of_kept(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"renames": {name: [f"{name}_s", f"{name}_q"] for name in arguments["keep"]}}


@bw.transform(
    picks=True, per_image=False, releases_gil=True, self_contained=True, refine=_names_of_kept
)
def extract_episode(
    classes: bw.Batch,
    *,
    rng: bw.Draws,
    n_support: Count | None = None,
    n_query: Annotated[int, Field(ge=-1, le=2**31)] | Imbalanced | None = None,
    protocol: Literal["meta_dataset"] | None = None,
    field: str = "image",
    keep: tuple[str, ...] = (),
) -> list[bw.Pick]:
    """Draw different examples of each class into `xs` (support) and `xq` (query).

    Give `n_support` and `n_query`, or a `protocol` that draws both for each episode. `n_query: -1`
    takes all that remain, and `{total: 75, dirichlet: 2}` gives the classes unequal shares. The
    sampler `replay` names the examples itself. A field in `keep`, such as `path`, comes along as
    `path_s` and `path_q`.
    """
    parts: dict[str, Any]
    if protocol and (n_support, n_query) != (None, None):
        raise ValueError(f"{protocol} draws the counts. Remove `n_support` and `n_query`")
    if "listed" in classes:
        parts = _listed(classes, n_support, n_query)
    elif protocol:
        parts = _uneven(classes, rng, *_meta_dataset_counts(classes, rng))
    elif n_support is None or n_query is None:
        raise ValueError("give `n_support` and `n_query`, or `protocol: meta_dataset`")
    elif isinstance(n_query, int | np.integer):
        parts = _even(classes, rng, n_support, n_query)
    else:
        queries = _imbalanced_counts(classes, rng, n_support, Imbalanced.model_validate(n_query))
        parts = _uneven(classes, rng, np.full_like(queries, n_support), queries)
        parts["support"] = np.array(parts["support"])
    return [
        bw.Pick(
            members, {f"x{role[0]}": field} | {f"{name}_{role[0]}": name for name in keep}, role
        )
        for role, members in parts.items()
        if isinstance(members, list) or members.size
    ]


def _even(classes: bw.Batch, rng: bw.Draws, n_support: int, n_query: int) -> dict[str, Any]:
    sizes = classes["size"]
    needed = n_support + (1 if n_query < 0 else n_query)
    _require(classes, needed, f"{n_support} support + {needed - n_support} query images need")
    if n_query < 0 and sizes.min() != (needed := sizes.max()):
        raise ValueError(
            f"`n_query: -1` needs classes of one size; the largest has {needed} images, but "
            f"{_with_sizes(classes, sizes < needed)}. Give a number"
        )
    chosen = rng.choose(sizes, int(needed))
    return {"support": chosen[:, :n_support], "query": chosen[:, n_support:]}


def _uneven(classes: bw.Batch, rng: bw.Draws, shots: Counts, queries: Counts) -> dict[str, Any]:
    chosen = list(
        zip(rng.choose_each(classes["size"], shots + queries), shots.tolist(), strict=True)
    )
    return {
        "support": [members[:count] for members, count in chosen],
        "query": [members[count:] for members, count in chosen],
    }


def _listed(classes: bw.Batch, n_support: int | None, n_query: Any) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for role, expected in (("support", n_support), ("query", n_query)):
        members = [listed[role] for listed in classes["listed"]]
        if isinstance(expected, int) and expected >= 0:
            for name, own in zip(classes["class"], members, strict=True):
                if len(own) != expected:
                    raise ValueError(
                        f"n_{role} is {expected}, but the sampler lists {len(own)} for {name!r}. "
                        f"Remove `n_{role}`"
                    )
        parts[role] = members if len(set(map(len, members))) > 1 else np.array(members)
    return parts


def _meta_dataset_counts(classes: bw.Batch, rng: bw.Draws) -> tuple[Counts, Counts]:
    """Each class's shots and queries, by the rules of Triantafillou et al. (2020), section 3.2."""
    _require(classes, 2, "a support and a query image need")
    sizes, episodes = classes["size"], classes["episode"]
    ways = np.bincount(episodes)
    if ways.max() > 500:
        raise ValueError("meta_dataset has at most 500 support images. Keep n_way within that")
    smallest = np.minimum.reduceat(sizes, ways.cumsum() - ways)
    queries = np.minimum(smallest // 2, 10)[episodes]
    spare = sizes - queries
    beta = rng.per_episode(episodes).random()[episodes]
    totals = np.minimum(np.bincount(episodes, np.floor(beta * np.minimum(spare, 100) + 1)), 500)
    weights = sizes * np.exp(rng.uniform(np.log(0.5), np.log(2)))
    shares = weights / np.bincount(episodes, weights)[episodes]
    shots = np.floor(shares * (totals - ways)[episodes]).astype(np.int64) + 1
    return np.minimum(shots, spare), queries


def _imbalanced_counts(
    classes: bw.Batch, rng: bw.Draws, n_support: int, queries: Imbalanced
) -> Counts:
    _require(classes, n_support, f"{n_support} support images need")
    episodes, room = classes["episode"], classes["size"] - n_support
    rooms = np.bincount(episodes, room)
    if rooms.min() < queries.total:
        raise ValueError(
            f"an episode has {queries.total} queries, but these classes can meet in one and have "
            f"only {rooms.min():.0f} images beside the support: "
            f"{_with_sizes(classes, episodes == rooms.argmin())}. Lower `total`, or "
            f"{_SMALL_CLASSES}"
        )
    keys, ways = rng.per_episode(episodes).keys.tolist(), np.bincount(episodes).tolist()
    shares = [
        np.random.default_rng(key).dirichlet([queries.dirichlet] * way)
        for key, way in zip(keys, ways, strict=True)
    ]
    # A low concentration gives shares of 0, which could not take over from a full class.
    return _apportion(queries.total, np.concatenate(shares) + 1e-12, room, episodes)


def _apportion(total: int, shares: Any, room: Counts, episodes: Counts) -> Counts:
    """Whole numbers that add up to `total` in each episode, by the largest remainders.

    What a class has no room for goes to the others, in proportion to their shares.
    """
    is_full = np.zeros(len(room), bool)
    while True:
        left = total - np.bincount(episodes, room * is_full)
        weights = np.maximum(np.bincount(episodes, shares * ~is_full), 1e-300)
        quotas = np.where(is_full, room, shares / weights[episodes] * left[episodes])
        if (quotas <= room).all():
            break
        is_full |= quotas > room
    counts: Counts = np.floor(quotas).astype(np.int64)
    missing = total - np.bincount(episodes, counts)
    order = np.lexsort((np.where(counts < room, counts - quotas, 1), episodes))
    counts[order] += np.arange(len(order)) - np.searchsorted(episodes, episodes) < missing[episodes]
    return counts


def _require(classes: bw.Batch, needed: int, who: str) -> None:
    if classes["size"].min() < needed:
        raise ValueError(
            f"{who} {needed} per class, but {_with_sizes(classes, classes['size'] < needed)}. "
            f"Lower the counts, or {_SMALL_CLASSES}"
        )


def _with_sizes(classes: bw.Batch, chosen: Any) -> str:
    rows = np.flatnonzero(chosen)
    return bw.some_of([f"{classes['class'][row]!r} has {classes['size'][row]}" for row in rows])
