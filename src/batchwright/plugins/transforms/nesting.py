"""Stages that run other stages: at random, by epoch, for each view, or by an example's role."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_columns, pure_on_columns
from batchwright.plugins.transforms.pixels import grayscale
from batchwright.plugins.types import Probability

NoStages = Annotated[bw.Nested, Field(validate_default=True)]


@on_columns(nests=True, chooses=True, cheap=True)
def random_apply(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    transforms: bw.Nested,
    p: Probability = 0.5,
    otherwise: NoStages = (),  # type: ignore[assignment]
) -> bw.Batch:
    """Run `transforms` on a sample with probability `p`, and else the stages in `otherwise`.

    A colour image that they turn grey keeps its three channels, so that it still fits the batch.
    """
    return _keeping_channels(batch, _route(batch, rng, rng.random() >= p, [transforms, otherwise]))


@on_columns(nests=True, chooses=True, cheap=True, known_as=("random_choice", "RandomChoice"))
def one_of(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    transforms: Annotated[list[bw.Nested], Field(min_length=1)],
    weights: list[NonNegativeFloat] | None = None,
) -> bw.Batch:
    """Run one entry of `transforms` on each sample, drawn evenly or in proportion to `weights`.

    An entry is a stage or a list of stages. A colour image keeps its three channels.
    """
    shares = np.ones(len(transforms)) if weights is None else np.array(weights)
    if len(shares) != len(transforms) or not shares.any():
        raise ValueError(f"`weights` needs {len(transforms)} numbers, and one must be above 0")
    edges = shares.cumsum()
    choices = np.searchsorted(edges / edges[-1], rng.random(), side="right")
    return _keeping_channels(batch, _route(batch, rng, choices, transforms))


def _not_empty(epochs: tuple[int, int | None]) -> tuple[int, int | None]:
    if epochs[1] is not None and epochs[1] <= epochs[0]:
        raise ValueError("should be [the first epoch, the epoch after the last]")
    return epochs


@on_columns(
    nests=True,
    by_epoch=True,
    cheap=True,
    refine=lambda given: {"changes_at": [it for it in given["epochs"] if it]},
)
def during(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    epochs: Annotated[tuple[NonNegativeInt, NonNegativeInt | None], AfterValidator(_not_empty)],
    transforms: bw.Nested,
    otherwise: NoStages = (),  # type: ignore[assignment]
    epoch: int = 0,
) -> bw.Batch:
    """Run `transforms` in some `epochs`, and the stages in `otherwise` in all the others.

    Epochs count from 0. `[0, 90]` is the first 90, and `[90, null]` all after them.
    """
    first, stop = epochs
    is_on = first <= epoch and (stop is None or epoch < stop)
    return (transforms if is_on else otherwise)(batch, rng)


@on_columns(nests=True, by_role=True)
def support_query(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    support: NoStages = (),  # type: ignore[assignment]
    query: NoStages = (),  # type: ignore[assignment]
) -> bw.Batch:
    """Give an episode's support examples and its query examples stages of their own."""
    roles = np.asarray(batch[bw.ROLE])
    if not np.isin(roles, ["support", "query"]).all():
        raise ValueError("it needs examples with the roles that extract_episode gives")
    return _route(batch, rng, roles == "query", [support, query])


def _route(batch: bw.Batch, rng: bw.Draws, choices: Any, branches: list[bw.Stages]) -> bw.Batch:
    for number, branch in enumerate(branches):
        if branch.stages:
            chosen = choices == number
            batch = bw.change_where(chosen, batch, partial(branch, rng=rng[chosen]))
    return batch


def _keeping_channels(before: bw.Batch, after: bw.Batch) -> bw.Batch:
    for field, old in before.items():
        new = after[field]
        if isinstance(old, bw.Images) and isinstance(new, bw.Images) and not new.is_float:
            greyed = (old.channels == 3) & (new.channels == 1)
            after = bw.change_where(
                greyed, after, partial(grayscale.function, channels=3, field=field)
            )
    return after


class View(BaseModel):
    model_config = ConfigDict(extra="forbid")

    transforms: bw.Nested
    count: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Make this many, along an axis of their own."""


def _names_of_views(arguments: Mapping[str, Any]) -> dict[str, Any]:
    suffixes = _suffixes(arguments["field"], arguments["followers"]).items()
    return {"renames": {old: [it + end for it in arguments["views"]] for old, end in suffixes}}


def _suffixes(field: str, followers: bw.Followers) -> dict[str, str]:
    return {field: "", **{name: f"_{name}" for name in followers.fields}}


@pure_on_columns(refine=_names_of_views, nests=True, cheap=True, moves_pixels=False)
def views(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    views: Annotated[dict[str, View], Field(min_length=1)],
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Replace an image by several views of it, each made by its own `transforms`.

    Each key of `views` becomes a field. With `count: 2` it holds two views of each sample, drawn
    separately. What follows the image is replaced in the same way, by fields such as `global_mask`.
    """
    sources = _suffixes(field, followers)
    made = {name: column for name, column in batch.items() if name not in sources}
    rows, images = np.arange(len(rng.keys)), batch.get(field)
    is_encoded = isinstance(images, bw.Images) and isinstance(images.form(), bw.Codec)
    if is_encoded and sum(view.count or 1 for view in views.values()) > 2:
        batch = {**batch, field: batch[field].settled()}  # Quicker than decoding for each view.
    for name, view in views.items():
        count = view.count or 1
        copies = {key: bw.take(column, rows.repeat(count)) for key, column in batch.items()}
        result = view.transforms(copies, rng.stream(0, count))
        for source, suffix in sources.items():
            if source not in result:
                raise ValueError(f"there is no field {source!r} to make views of. Set `field`")
            if (target := name + suffix) in made:
                raise ValueError(f"there is a field {target!r} already. Rename the view")
            column, is_listed = result[source], source in followers.per_object(result)
            made[target] = (
                bw.Stacks(column, count, target, None, is_listed) if view.count else column
            )
    return made
