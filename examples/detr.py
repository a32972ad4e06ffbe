"""Score a pretrained DETR on a COCO file (needs transformers, timm and pycocotools).

`--processor` prepares the pictures with Hugging Face's own processor, for comparison.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, DetrForObjectDetection

import batchwright as bw

MODEL = "facebook/detr-resnet-50"
SPEC = {
    "transforms": [
        "load_images",
        {"type": "scale", "size": 800, "max_size": 1333},
        "to_tensor",
        {"type": "normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    ],
    "followers": {"frame": "frame"},
    "collate": {"type": "detection", "format": "detr"},
    "sampler": "sequential",
    "batch_size": 1,
}


def through_batchwright(model, processor, path, root):
    pipeline = bw.registry.build(SPEC | {"dataset": {"type": "coco", "path": path, "root": root}})
    for batch in pipeline:
        outputs = model(batch["pixel_values"], batch["pixel_mask"])
        sizes = [target["size"] for target in batch["labels"]]
        found = processor.post_process_object_detection(outputs, 0, sizes)
        predictions = [it | {"category_ids": it["labels"]} for it in found]
        yield from bw.coco_results(predictions, batch, pipeline)


def through_processor(model, processor, path, root):
    for image in COCO(path).imgs.values():
        picture = Image.open(root / image["file_name"]).convert("RGB")
        outputs = model(**processor(picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [picture.size[::-1]])
        columns = found["labels"], box_convert(found["boxes"], "xyxy", "xywh"), found["scores"]
        for label, box, score in zip(*(it.tolist() for it in columns), strict=True):
            yield {"image_id": image["id"], "category_id": label, "bbox": box, "score": score}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the COCO file")
    parser.add_argument("root", type=Path, help="the folder of its pictures")
    parser.add_argument("--processor", action="store_true")
    arguments = parser.parse_args()

    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    predict = through_processor if arguments.processor else through_batchwright
    results = predict(
        model, AutoImageProcessor.from_pretrained(MODEL), arguments.path, arguments.root
    )
    truth = COCO(arguments.path)
    evaluation = COCOeval(truth, truth.loadRes(list(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()


if __name__ == "__main__":
    main()
