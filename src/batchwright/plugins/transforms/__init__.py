"""The built-in transforms."""

from batchwright.plugins.transforms.episodes import extract_episode
from batchwright.plugins.transforms.erasing import random_erasing
from batchwright.plugins.transforms.fields import convert_dict, map_label, one_hot, rename
from batchwright.plugins.transforms.geometry import center_crop, letterbox, pad_image, rotate, scale
from batchwright.plugins.transforms.libraries.by_name import (
    albumentations_transform,
    torchvision_transform,
)
from batchwright.plugins.transforms.libraries.callables import callable_transform
from batchwright.plugins.transforms.loading import load_arrays, load_images
from batchwright.plugins.transforms.mosaic import mosaic
from batchwright.plugins.transforms.nesting import (
    during,
    one_of,
    random_apply,
    support_query,
    views,
)
from batchwright.plugins.transforms.random_geometry import (
    random_crop,
    random_flip,
    random_quarter_turn,
    random_resized_crop,
    random_rotation,
)
from batchwright.plugins.transforms.tensors import normalize, to_pixels, to_tensor
from batchwright.plugins.transforms.zooming import random_iou_crop, random_zoom_out

__all__ = [
    "albumentations_transform",
    "callable_transform",
    "center_crop",
    "convert_dict",
    "during",
    "extract_episode",
    "letterbox",
    "load_arrays",
    "load_images",
    "map_label",
    "mosaic",
    "normalize",
    "one_hot",
    "one_of",
    "pad_image",
    "random_apply",
    "random_crop",
    "random_erasing",
    "random_flip",
    "random_iou_crop",
    "random_quarter_turn",
    "random_resized_crop",
    "random_rotation",
    "random_zoom_out",
    "rename",
    "rotate",
    "scale",
    "support_query",
    "to_pixels",
    "to_tensor",
    "torchvision_transform",
    "views",
]
