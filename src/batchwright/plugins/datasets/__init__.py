"""The built-in datasets."""

from batchwright.plugins.datasets.arrays import arrays
from batchwright.plugins.datasets.class_lists import class_list
from batchwright.plugins.datasets.class_names import batchwright_classes
from batchwright.plugins.datasets.combining import concat
from batchwright.plugins.datasets.episode_lists import episode_list
from batchwright.plugins.datasets.folders import image_folder
from batchwright.plugins.datasets.omniglot import omniglot
from batchwright.plugins.datasets.segmentation import segmentation_folder
from batchwright.plugins.datasets.vision import torchvision_dataset

__all__ = [
    "arrays",
    "batchwright_classes",
    "class_list",
    "concat",
    "episode_list",
    "image_folder",
    "omniglot",
    "segmentation_folder",
    "torchvision_dataset",
]
