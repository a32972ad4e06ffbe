"""Samplers: each gives one epoch's order and knows nothing of ranks, workers or resuming."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

import batchwright as bw

Count = Annotated[int, Field(gt=0, le=2**31)]


@bw.sampler(pure=True)
def sequential(size: int) -> Any:
    """Every item once, in order."""
    return np.arange(size)


def require_room(items: int, argument: str) -> None:
    """An epoch's order is 8 bytes an item, and drawing it takes a few such arrays."""
    bw.require_memory(32 * items, f"an epoch of {items:,} items", f"Lower {argument}.")


def _traits_of_random(arguments: Mapping[str, Any]) -> dict[str, bool]:
    repeats = arguments["repeats"] > 1
    resamples = bool(arguments["replacement"] or arguments["num_samples"])
    return {"training_only": repeats or resamples, "ranks_take_turns": repeats}


@bw.sampler(refine=_traits_of_random)
def random(
    size: int,
    *,
    rng: Generator,
    replacement: bool = False,
    num_samples: Count | None = None,
    repeats: Count = 1,
) -> Any:
    """Shuffle. Without `replacement`, no item repeats before all the others have had a turn.

    `repeats` is repeated augmentation: each item drawn comes that many times in a row, on
    different ranks. The epoch keeps its length, so it sees fewer different items.
    """
    count = num_samples or size
    require_room(count, "`num_samples`")
    draws = -(-count // repeats)
    drawn = rng.integers(size, size=draws) if replacement else _shuffled(size, draws, rng)
    return drawn if repeats == 1 else drawn.repeat(min(repeats, count))[:count]


def _shuffled(size: int, count: int, rng: Generator) -> Any:
    rounds = np.tile(np.arange(size), (-(-count // size), 1))
    return rng.permuted(rounds, axis=1, out=rounds).ravel()[:count]


@bw.sampler(training_only=True)
def subset_random(
    size: int, *, rng: Generator, indices: Annotated[list[NonNegativeInt], Field(min_length=1)]
) -> Any:
    """Shuffle just the items at `indices`."""
    if max(indices) >= size:
        raise ValueError(
            f"`indices` has {max(indices)}, but there are {size} items, numbered from 0"
        )
    return rng.permutation(indices)


@bw.sampler(training_only=True, refine=lambda given: {"uses_labels": given["balanced"]})
def weighted(
    size: int,
    labels: Any,
    *,
    read_column: Callable[[str], Any],
    rng: Generator,
    weights: list[NonNegativeFloat] | None = None,
    column: str | None = None,
    balanced: bool = False,
    replacement: bool = True,
    num_samples: Count | None = None,
) -> Any:
    """Draw in proportion to `weights`, to a `column`, or so that classes are `balanced`."""
    if (weights is not None) + (column is not None) + balanced != 1:
        raise ValueError("give exactly one of `weights`, `column` and `balanced: true`")
    if balanced:
        _, classes, counts = np.unique(_required(labels), return_inverse=True, return_counts=True)
        shares = (labels != bw.UNLABELLED) / counts[classes]
    else:
        shares = np.array(weights if column is None else read_column(column), np.float64)
    if shares.shape != (size,):
        raise ValueError(
            f"there are {len(shares)} weights for {size} samples; each sample needs one. To weight "
            "classes equally (class balancing), write `balanced: true` instead"
        )
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise ValueError("weights must be finite and not negative, and some must be above 0")
    count, usable = num_samples or size, np.count_nonzero(shares)
    require_room(count, "`num_samples`")
    if replacement:
        return rng.choice(size, count, p=shares / shares.sum())
    if count > usable:
        raise ValueError(
            f"only {usable} weights are above 0. Lower `num_samples` or allow `replacement`"
        )
    with np.errstate(divide="ignore"):  # A race of exponentials is a draw without replacement.
        return np.argsort(rng.exponential(size=size) / shares, kind="stable")[:count]


@bw.sampler(training_only=True, refine=lambda given: {"draws_afresh": not given["each_once"]})
def pk(
    labels: Any,
    *,
    rng: Generator,
    p: PositiveInt,
    k: PositiveInt,
    n_batches: Count | None = None,
    each_once: bool = False,
) -> Any:
    """Batches of `p` classes with `k` samples each, for metric learning.

    A class with fewer than `k` samples repeats them. By default all classes are drawn equally
    often, and an epoch has as many samples as have a class. With `each_once`, as in
    re-identification, each class is cut into groups of `k`, and an epoch uses each group once. The
    samples that fill no group or no batch are left out, and are others in each epoch.
    """
    if each_once and n_batches:
        raise ValueError("with `each_once` the samples set the epoch's length. Remove `n_batches`")
    by_class = np.argsort(_required(labels), kind="stable")
    by_class = by_class[labels[by_class] != bw.UNLABELLED]
    _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
    if p > len(counts):
        raise ValueError(f"p is {p}, but there are only {len(counts)} classes. Lower p")
    if each_once:
        return _each_once(by_class, counts, p, k, rng)
    batches = n_batches or max(len(by_class) // (p * k), 1)
    require_room(batches * p * k, "`k` or `n_batches`")
    classes = bw.Draws.from_generator(rng, batches).choose(len(counts), p).reshape(-1, 1)
    places = bw.Draws.from_generator(rng, len(classes)).choose(
        np.maximum(counts[classes[:, 0]], k), k
    )
    turn = rng.integers(counts[classes])  # So that it is not always the first ones that repeat.
    return by_class[starts[classes] + (places + turn) % counts[classes]].reshape(batches, p * k)


def _each_once(by_class: Any, counts: Any, p: int, k: int, rng: Generator) -> Any:
    groups = np.maximum(counts // k, 1)
    batches = groups.sum() // p
    while (usable := np.minimum(groups, batches).sum() // p) < batches:  # A class is once in each.
        batches = usable
    require_room(batches * p * k, "`k`")
    # The groups lie class by class, in random order, and fill the batches a column at a time.
    order = rng.permutation(len(counts))
    classes = order.repeat(np.minimum(groups, batches)[order])
    classes = classes[np.sort(rng.choice(len(classes), batches * p, replace=False))]
    _, firsts, own = np.unique(classes, return_index=True, return_inverse=True)
    places = (np.arange(len(classes)) - firsts[own])[:, None] * k + np.arange(k)
    owners = np.arange(len(counts)).repeat(counts)
    shuffled = by_class[np.lexsort((rng.random(len(owners)), owners))]
    starts = counts.cumsum() - counts
    members = shuffled[starts[classes, None] + places % counts[classes, None]].reshape(p, -1, k)
    epoch, before = np.empty((batches, p, k), np.int64), np.full(batches, -1)
    for at, column in enumerate(classes.reshape(p, batches)):
        # A class that goes on from the column before must come into other batches.
        rows, count = rng.permutation(batches), np.count_nonzero(column == column[0])
        free = np.flatnonzero(before[rows] != column[0])[:count]
        rows = np.concatenate((rows[free], rng.permutation(np.delete(rows, free))))
        epoch[rows, at], before[rows] = members[at], column
    return epoch.reshape(batches, p * k)


def _required(labels: Any) -> Any:
    if labels is None or (labels == bw.UNLABELLED).all():
        raise ValueError(
            "it needs one class per sample, and this dataset has no such `labels`. Give a dataset "
            "object that attribute, or read a Hugging Face Dataset with `dataset: table`"
        )
    return labels
