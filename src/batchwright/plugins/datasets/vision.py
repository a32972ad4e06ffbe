"""torchvision's datasets, by name."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import batchwright as bw
from batchwright.plugins.datasets.arrays import table_of_arrays
from batchwright.plugins.vision import find_class

# Their `data` and `targets` are exactly the samples, so they can be read as whole arrays.
_HELD_IN_ARRAYS = ("CIFAR10", "CIFAR100", "EMNIST", "FashionMNIST", "KMNIST", "MNIST")
_LsunPart = Annotated[str, Field(pattern=r"^\w+_(train|val|test)$")]


@bw.dataset(name="torchvision")
def torchvision_dataset(
    *,
    name: str,
    root: bw.Location | None = None,
    classes: Literal["train", "val", "test"] | list[_LsunPart] | None = None,
    **arguments: Any,
) -> Any:
    """A torchvision dataset such as `MNIST`. Further keys, such as `train`, are passed to it.

    So are `classes` in the forms that `LSUN` takes. Others choose rows, as in every dataset.
    """
    arguments |= {"classes": classes} if classes else {}
    source = find_class("torchvision.datasets", name, "VisionDataset")(
        **({"root": root} if root else {}), **arguments
    )
    if name in _HELD_IN_ARRAYS:
        return table_of_arrays({"image": source.data, "label": source.targets}, source.classes)
    return _Samples(source)


class _Samples:
    """Names the parts of torchvision's `(image, target)`."""

    def __init__(self, source: Any) -> None:
        self._source = source
        labels = (getattr(source, name, None) for name in ("targets", "labels", "_labels"))
        self.labels = next((found for found in labels if found is not None), None)
        self.classes = getattr(source, "classes", None)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> bw.Sample:
        image, target = self._source[index]
        if getattr(target, "mode", None) in ("P", "1"):  # A target that is a picture is a mask.
            target = np.atleast_3d(np.array(target, np.uint8))
        return {"image": image, "label": target}
