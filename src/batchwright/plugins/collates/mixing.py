"""Collates that blend the samples of a batch with each other.

An unlabelled sample (-1) has a target of zeros, so only the labelled share of a blend has a loss.
"""

import math
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

import batchwright as bw
from batchwright.plugins.collates.joining import default, require_fields
from batchwright.plugins.transforms.fields import one_hot_rows
from batchwright.plugins.types import Probability

_mixing = bw.collate(
    whole_batch=True, releases_gil=True, self_contained=True, training_only=True, lazy_images=True
)


@_mixing
def mixup(
    batch: bw.Batch,
    *,
    rng: np.random.Generator,
    num_classes: PositiveInt | None = None,
    alpha: PositiveFloat = 1.0,
    classes: list[str] | None = None,
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Blend each image and label with the batch's previous ones, by a Beta(alpha, alpha) share."""
    joined = _joined(batch, num_classes, classes, followers)
    return _mixed(joined, _previous(joined), rng.beta(alpha, alpha))


@_mixing
def cutmix(
    batch: bw.Batch,
    *,
    rng: np.random.Generator,
    num_classes: PositiveInt | None = None,
    alpha: PositiveFloat = 1.0,
    classes: list[str] | None = None,
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Paste in a box from the image before it in the batch, and blend the labels by area."""
    joined = _joined(batch, num_classes, classes, followers)
    half = math.sqrt(1 - rng.beta(alpha, alpha)) / 2
    height, width = _sides(joined["image"])
    top, high = _span(rng, height, 2 * int(half * height))
    left, wide = _span(rng, width, 2 * int(half * width))
    share = 1 - (high / height) * (wide / width)
    return _mixed(joined, _previous(joined), share, bw.Box(top, left, high, wide))


@_mixing
def mixup_cutmix(
    batch: bw.Batch,
    *,
    rng: np.random.Generator,
    mixup: NonNegativeFloat = 0.8,
    cutmix: NonNegativeFloat = 1.0,
    prob: Probability = 1.0,
    switch_prob: Probability = 0.5,
    label_smoothing: Probability = 0.1,
    num_classes: PositiveInt | None = None,
    classes: list[str] | None = None,
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Mix a batch with itself reversed, by mixup or by cutmix, as timm's `Mixup` does.

    `mixup` and `cutmix` are the alphas of their Beta distributions, and 0 turns one off. A batch
    is mixed with probability `prob`, and then by cutmix with probability `switch_prob`.
    """
    joined = _joined(batch, num_classes, classes, followers)
    targets = joined["label"] = _smoothed(joined["label"], label_smoothing)
    partners = np.arange(len(targets) - 1, -1, -1)
    if rng.random() >= prob or not (mixup or cutmix):
        return _mixed(joined, partners, 1.0, bw.Box(0, 0, 0, 0))
    if not (rng.random() < switch_prob if mixup and cutmix else cutmix):
        return _mixed(joined, partners, rng.beta(mixup, mixup))
    (height, width), ratio = _sides(joined["image"]), math.sqrt(1 - rng.beta(cutmix, cutmix))
    top, high = _span(rng, height, int(ratio * height))
    left, wide = _span(rng, width, int(ratio * width))
    share = 1 - high * wide / (height * width)
    return _mixed(joined, partners, share, bw.Box(top, left, high, wide))


def _joined(
    batch: bw.Batch, num_classes: int | None, classes: list[str] | None, followers: bw.Followers
) -> bw.Batch:
    """The stacked batch, with a row of class weights for each label."""
    if isinstance(batch, list):
        raise ValueError("it needs samples with named fields. Add the stage convert_dict")
    if followers.own_masks != [] and (stale := [name for name in followers if name in batch]):
        raise ValueError(
            f"it mixes the images, but would leave the {followers[stale[0]].noun} {stale[0]!r} "
            "behind. Use another collate; or, to allow that, give this one `masks: []`"
        )
    require_fields(batch, ["image", "label"], "")
    joined: bw.Batch = default.function(batch, followers=followers)
    labels = joined["label"]
    if isinstance(labels, list):
        raise ValueError("the labels must be integers. Add the stage map_label")
    if labels.ndim > 1:
        return joined | {"label": labels if labels.is_floating_point() else labels.float()}
    if not (count := num_classes or len(classes or ())):
        raise ValueError("the dataset does not name its classes. Set `num_classes`")
    return joined | {"label": one_hot_rows(labels.cpu().numpy(), count)}


def _smoothed(targets: Any, smoothing: float) -> Any:
    """Spread that much of each row's weight evenly over the classes."""
    return targets * (1 - smoothing) + targets.sum(-1)[..., None] * (smoothing / targets.shape[-1])


def _previous(joined: bw.Batch) -> Any:
    return np.roll(np.arange(len(joined["label"])), 1)


def _sides(images: Any) -> Any:
    return images.shapes[0, :2].tolist() if isinstance(images, bw.Images) else images.shape[-2:]


def _span(rng: np.random.Generator, side: int, length: int) -> tuple[int, int]:
    """The start and length of a stretch around a random centre, once it is clipped to the side."""
    start = int(rng.integers(side)) - length // 2
    return max(start, 0), min(start + length, side) - max(start, 0)


def _mixed(joined: bw.Batch, partners: Any, share: float, box: bw.Box | None = None) -> bw.Batch:
    """Give each label its share. The images are blended by it, or else swap the box."""
    targets = joined["label"]
    return joined | {
        "image": bw.mix(joined["image"], partners, share if box is None else 0, box),
        "label": bw.stack(targets[partners] * (1 - share) + targets * share),
    }
