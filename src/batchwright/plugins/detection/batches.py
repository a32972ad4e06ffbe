"""Batches in the forms that torchvision's, Hugging Face's and Ultralytics' detectors take."""

from typing import Any, Literal

import numpy as np

import batchwright as bw
from batchwright.plugins.collates.joining import default, require_fields

Format = Literal["torchvision", "detr", "yolo"]


@bw.collate(name="detection", pure=True, whole_batch=True, releases_gil=True)
def detection_collate(
    batch: bw.Batch,
    *,
    format: Format,
    labels: str = "labels",
    relative_to: Literal["image", "padded"] = "image",
    followers: bw.Followers = bw.Followers(),
) -> Any:
    """What a detector takes. `labels` is the field with a label for each box.

    `torchvision` is a list of float images and a list of targets, with labels from 1. `detr` is
    `pixel_values`, `pixel_mask` and `labels`, with boxes as shares of each image; `relative_to:
    padded` takes shares of the batch's size, as Hugging Face's processor does. `yolo` is `img` as
    uint8, and `cls`, `bboxes` and `batch_idx` with a row for each object.
    """
    declared = list(followers.of_kind(bw.Boxes))
    if len(declared) != 1:
        raise ValueError(f"it takes one field of boxes, not {len(declared)}. Declare it in `boxes`")
    require_fields(batch, ["image"], "")
    require_fields(batch, [labels], "labels")
    if labels not in followers[declared[0]].companions:
        raise ValueError(f"{labels!r} would not follow its boxes. Add it to their `with`")
    rest = dict(batch)
    images, boxes, classes = rest.pop("image"), rest.pop(declared[0]), rest.pop(labels)
    classes = list(map(np.asarray, classes))
    if any(it.size and it.dtype.kind not in "iu" for it in classes):
        raise ValueError(f"{labels!r} must hold integers. Number the classes from 0")
    classes = [it.astype(np.int64, copy=False) for it in classes]
    others = default.function(rest, followers=followers)
    if format == "yolo":
        return _for_yolo(images, boxes, classes, others, followers)
    if format == "detr":
        return _for_detr(_as_floats(images), boxes, classes, others, relative_to == "padded")
    own = {"boxes": boxes, "labels": [it + 1 for it in classes]}
    return list(_as_floats(images)), _targets(others, own)


def _for_detr(images: Any, boxes: Any, classes: Any, others: bw.Batch, is_padded: bool) -> bw.Batch:
    import torch

    sizes = np.array([it.shape[-2:] for it in images])
    height, width = sizes.max(axis=0).tolist()
    is_shown = np.zeros((len(sizes), height, width), bool)
    for mask, (rows, columns) in zip(is_shown, sizes.tolist(), strict=True):
        mask[:rows, :columns] = True
    if is_padded:
        sizes[:] = height, width
    own = {
        "class_labels": classes,
        "boxes": list(map(_centred_shares, boxes, sizes)),
        "size": list(sizes),
    }
    targets = _targets(others, own)
    for target in targets if "masks" in others else ():  # The loss joins those of all samples.
        target["masks"] = _padded([target["masks"]], height, width)[0]
    pixels = _padded(images, height, width) if isinstance(images, list) else images
    return {"pixel_values": pixels, "pixel_mask": torch.from_numpy(is_shown), "labels": targets}


def _for_yolo(
    images: Any, boxes: Any, classes: Any, others: bw.Batch, followers: bw.Followers
) -> bw.Batch:
    import torch

    pixels = bw.stack(images, "image", others.get("path"))
    if pixels.dtype != torch.uint8:
        raise ValueError("YOLO takes uint8 pixels, and scales them itself. Remove to_tensor")
    size = np.array(pixels.shape[1:3])
    for name in followers.per_object(others):
        parts = others[name]
        if all(isinstance(it, torch.Tensor) for it in parts):
            others[name] = torch.cat(parts)
            if isinstance(followers.get(name), bw.Keypoints):
                others[name][..., :2] /= torch.from_numpy(size[::-1].astype(np.float32))
    owners = np.arange(len(boxes), dtype=np.float32).repeat(list(map(len, boxes)))
    return others | {
        "img": pixels.permute(0, 3, 1, 2),  # No copy: convolutions prefer this order in memory.
        "cls": torch.from_numpy(np.concatenate(classes).astype(np.float32)[:, None]),
        "bboxes": torch.from_numpy(_centred_shares(np.concatenate(boxes), size)),
        "batch_idx": torch.from_numpy(owners),
    }


def _as_floats(images: Any) -> Any:
    """One tensor, or a list of them. Pixels become what `to_tensor` makes of them."""
    import torch

    if isinstance(images[0], np.ndarray) and images[0].dtype == np.uint8:
        floats = bw.Images.of(images).to_float()
        images = floats.array() if floats.is_uniform else floats.values()
    return list(map(torch.as_tensor, images)) if isinstance(images, list) else bw.stack(images)


def _targets(others: bw.Batch, own: bw.Batch) -> list[bw.Sample]:
    """A dict for each sample. Training loops move every value to a device, so text stays out."""
    import torch

    columns = {
        name: column
        for name, column in others.items()
        if name == "image_id" or isinstance(column[0], torch.Tensor)
    } | {name: list(map(torch.from_numpy, column)) for name, column in own.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _centred_shares(boxes: Any, size: Any) -> Any:
    starts, ends = boxes[:, :2], boxes[:, 2:]
    centred = np.concatenate(((starts + ends) / 2, ends - starts), axis=1)
    return (centred / np.tile(size[::-1], 2)).astype(np.float32)


def _padded(tensors: list[Any], height: int, width: int) -> Any:
    """Stacked, with zeros below and to the right."""
    stacked = tensors[0].new_empty((len(tensors), len(tensors[0]), height, width))
    for place, tensor in zip(stacked, tensors, strict=True):
        rows, columns = tensor.shape[-2:]
        place[:, :rows, :columns] = tensor
        place[:, rows:] = place[:, :rows, columns:] = 0
    return stacked
