"""Datasets of pictures with objects, the batches that detectors take, and the way back."""

from batchwright.plugins.detection.batches import detection_collate
from batchwright.plugins.detection.coco import coco
from batchwright.plugins.detection.results import frame
from batchwright.plugins.detection.voc import voc
from batchwright.plugins.detection.yolo import yolo

__all__ = ["coco", "detection_collate", "frame", "voc", "yolo"]
