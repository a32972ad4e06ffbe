"""The stages, which draw each image's operations and their strengths."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.transforms.pixels.colour import grey_or_rgb
from batchwright.plugins.transforms.pixels.policies.learned import learned
from batchwright.plugins.transforms.pixels.policies.moves import MovingOperation
from batchwright.plugins.transforms.pixels.policies.operations import (
    STANDARD,
    TIMM,
    TIMM_INCREASING,
    WIDE,
    Operation,
    Space,
)
from batchwright.plugins.transforms.pixels.policies.timm_config import MOST_OPERATIONS, parse
from batchwright.plugins.transforms.pixels.warping import Fill


def _parses(config: str) -> str:
    parse(config)
    return config


Bins = Annotated[int, Field(ge=2, le=1 << 16)]


@on_pixels
def rand_augment(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    num_ops: Annotated[int, Field(ge=0, le=MOST_OPERATIONS)] = 2,
    magnitude: NonNegativeInt = 9,
    num_magnitude_bins: Bins = 31,
    config: Annotated[str, AfterValidator(_parses)] | None = None,
    interpolation: bw.Sampling | None = None,
    fill: Fill | None = None,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Apply `num_ops` random operations at one magnitude, as torchvision's `RandAugment` does.

    With a `config` such as rand-m9-mstd0.5-inc1 it is timm's instead, and that string alone sets
    the operations' number and magnitude. `interpolation` and `fill` default to nearest and 0, or
    with a `config` to bicubic and 128.
    """
    if config is None:
        if magnitude >= num_magnitude_bins:
            raise ValueError(f"`magnitude` must be below num_magnitude_bins, {num_magnitude_bins}")
        drawn = STANDARD, _any_of(STANDARD, rng, num_ops), magnitude / (num_magnitude_bins - 1)
        return _apply(batch, rng, *drawn, interpolation or "nearest", fill or 0, field, followers)
    if (num_ops, magnitude, num_magnitude_bins) != (2, 9, 31):
        raise ValueError(
            "`config` replaces num_ops, magnitude and num_magnitude_bins. Write them in it, as in "
            "rand-n3-m7"
        )
    fill = 128 if fill is None else fill
    return _apply(
        batch, rng, *_as_timm(config, rng), interpolation or "bicubic", fill, field, followers
    )


@on_pixels
def trivial_augment(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    num_magnitude_bins: Bins = 31,
    interpolation: bw.Sampling = "nearest",
    fill: Fill = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Apply one random operation at a random magnitude, as `TrivialAugmentWide` does."""
    strengths = rng.integers(num_magnitude_bins)[:, None] / (num_magnitude_bins - 1)
    operations = _any_of(WIDE, rng, 1)
    return _apply(batch, rng, WIDE, operations, strengths, interpolation, fill, field, followers)


@on_pixels
def auto_augment(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet",
    interpolation: bw.Sampling = "nearest",
    fill: Fill = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Apply a random pair of operations from a learned policy, as `AutoAugment` does."""
    lines = rng.integers(len(learned(policy)[0]))
    pairs, chances, magnitudes = (column[lines] for column in learned(policy))
    operations = np.where(rng.random(2) < chances, pairs, Operation.IDENTITY)
    return _apply(
        batch, rng, STANDARD, operations, magnitudes / 9, interpolation, fill, field, followers
    )


def _any_of(space: Space, rng: bw.Draws, layers: int) -> Any:
    return space.operations[(rng.random(layers) * len(space.operations)).astype(np.int64)]


def _as_timm(text: str, rng: bw.Draws) -> tuple[Space, Any, Any]:
    config = parse(text)
    space, layers = TIMM_INCREASING if config.inc else TIMM, int(config.n)
    drawn = _any_of(space, rng, layers)
    operations = np.where(rng.random(layers) < config.p, drawn, Operation.IDENTITY)
    if config.mstd > 100:
        magnitudes = rng.uniform(0, config.m, layers)
    else:
        radii, turns = np.sqrt(-2 * np.log1p(-rng.random(layers))), rng.random(layers)
        magnitudes = config.m + config.mstd * radii * np.cos(2 * np.pi * turns)
    return space, operations, magnitudes.clip(0, config.mmax) / 10


def _apply(
    batch: bw.Batch,
    rng: bw.Draws,
    space: Space,
    operations: Any,
    strengths: Any,
    interpolation: bw.Sampling,
    fill: Fill,
    field: str,
    followers: bw.Followers,
) -> bw.Batch:
    from batchwright.plugins.transforms.pixels.loops.policies import operations_loop

    flips = rng.random(operations.shape[1]) < 0.5
    amounts = space.amounts(operations, strengths, flips, batch[field].shapes)
    loop, levels = operations_loop(interpolation), bw.fill_levels(fill, grey_or_rgb(batch[field]))
    if not followers:
        images = loop(batch[field], operations, amounts, levels, where=operations.any(axis=1))
        return {**batch, field: images}
    # A layer at a time, since what one moves out of the picture stays out.
    for layer, amount in zip(operations.T, amounts.T, strict=True):
        moves = np.where(layer <= Operation.ROTATE, layer, Operation.IDENTITY)
        if field not in followers:
            colours = (layer - moves)[:, None]
            images = loop(batch[field], colours, amount[:, None], levels, where=layer > moves)
            batch = {**batch, field: images}
        batch = followers.move(batch, field, MovingOperation(moves, amount, interpolation, fill))
    return batch
