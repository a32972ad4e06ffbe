"""The way back: from boxes in a batch's pixels to the original picture and its category ids."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import batchwright as bw

_MARKS = np.array([[1, 1], [3, 1], [1, 3], [3, 3]]) / 4
"""As shares of the picture. Three fix an affine map, and the fourth shows that it is one."""
_CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]
_NEEDED = {
    "frame": "Write `followers: {frame: frame}` in this split",
    **dict.fromkeys(("image_id", "height", "width"), "Give the dataset such a column"),
}


class Frame(bw.Keypoints):
    """Four fixed points of the picture as it was loaded, by which `coco_results` finds it again."""

    noun, is_stored = "frame", False

    def prepare(self, column: Any, name: str, sizes: Any) -> Any:
        if sizes is None:
            raise ValueError(f"{name!r} marks places in its image. Load that first")
        return super().prepare(_MARKS * sizes[:, None, ::-1], name, sizes)


frame = bw.follower(Frame, "frame")


def coco_results(
    predictions: Sequence[Mapping[str, Any]], batch: Any, pipeline: "bw.Pipeline"
) -> list[dict[str, Any]]:
    """The rows of a COCO results file, with boxes in the original pictures.

    `predictions` has a dict for each sample of the batch: `boxes` as `xyxy` in the batch's pixels,
    `scores`, and `labels` numbered as the batch's are. A model that predicts the file's own ids
    gives `category_ids` in their place. The split needs `followers: {frame: frame}`. A list of
    targets may stand for its batch.
    """
    samples, first_label = _samples_of(batch)
    if len(predictions) != len(samples):
        raise bw.DataError(
            f"there are {len(predictions)} predictions for {len(samples)} samples. Give one dict "
            "for each."
        )
    rows = []
    for predicted, sample in zip(predictions, samples, strict=True):
        boxes = _in_original(np.reshape(_plain(predicted["boxes"]), (-1, 4)), sample)
        if "category_ids" in predicted:
            ids = _plain(predicted["category_ids"])
        else:
            ids = [_id_of(it, first_label, pipeline) for it in _plain(predicted["labels"])]
        rows += [
            {"image_id": sample["image_id"], "category_id": id_, "bbox": box, "score": score}
            for id_, box, score in zip(
                ids, boxes.tolist(), _plain(predicted["scores"]), strict=True
            )
        ]
    return rows


def _plain(value: Any) -> Any:
    """A tensor may be on a device, and JSON takes only Python's numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _samples_of(batch: Any) -> tuple[list[bw.Sample], int]:
    """What is needed of each sample, and the number that the batch's labels start at."""
    if isinstance(batch, Mapping):
        targets = batch["labels"] if "pixel_values" in batch else None
    else:
        targets = batch if isinstance(batch[0], Mapping) else batch[1]
    # For torchvision, label 0 is no object.
    first_label = int(targets is not None and "class_labels" not in targets[0])
    columns: Any = batch if targets is None else bw.to_batch(list(targets))
    for name, remedy in _NEEDED.items():
        if name not in columns:
            raise bw.SpecError(f"coco_results needs the field {name!r} in the batch. {remedy}.")
    rows = zip(*(map(_plain, columns[name]) for name in _NEEDED), strict=True)
    return [dict(zip(_NEEDED, row, strict=True)) for row in rows], first_label


def _id_of(label: float, first: int, pipeline: "bw.Pipeline") -> int:
    """Where the files give a class no number, its label from 0 stands for it."""
    at, classes, table = int(label) - first, pipeline.classes, pipeline.index.table
    if not classes:
        return at
    if not 0 <= at < len(classes):
        raise bw.DataError(
            f"a prediction has the label {label}, but this batch's run from {first} to "
            f"{first + len(classes) - 1}. If it is a category id, give it under `category_ids`."
        )
    return table.class_ids.get(classes[at], at) if table else at


def _in_original(boxes: NDArray[Any], sample: bw.Sample) -> NDArray[np.float64]:
    """As `xywh`, clipped to the picture."""
    size = np.array([sample["width"], sample["height"]])
    moved = np.array(sample["frame"])
    moved[:, 2], marks = 1, _MARKS * size
    back = np.linalg.lstsq(moved, marks)[0]
    if np.abs(moved @ back - marks).max() > 0.1:
        raise bw.SpecError(
            f"a stage has bent or cut up the picture {sample['image_id']}, so its boxes have no "
            "way back. Take that stage out of this split."
        )
    corners = (boxes[:, _CORNERS] @ back[:2] + back[2]).clip(0, size)
    return np.concatenate((corners.min(axis=1), np.ptp(corners, axis=1)), axis=1)
