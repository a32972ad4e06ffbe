"""Datasets of pictures with objects, and the batches that detectors take."""

from batchwright.plugins.detection.coco import coco
from batchwright.plugins.detection.voc import voc
from batchwright.plugins.detection.yolo import yolo

__all__ = ["coco", "voc", "yolo"]
