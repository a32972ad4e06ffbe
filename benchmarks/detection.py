"""The detection recipes in examples/recipes, beside the loaders that people train them with."""

import io
import json
import os
import shutil
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import torch
from harness import Case, Peer, rate
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from batchwright import registry

SPECS = Path(__file__).parent.parent / "examples/recipes"
COPIES, BOXES_EACH = 50, 7
SIDES = list(range(480, 801, 32))

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.setdefault("YOLO_CONFIG_DIR", str(inputs.SCRATCH))
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")


@inputs.made_once
def objects(folder, copies):
    """Copies of the COCO photographs with the most objects, in COCO's format and in YOLO's."""
    file = json.loads((inputs.source() / "coco/annotations/instances.json").read_text())
    labels = {it["id"]: label for label, it in enumerate(file["categories"])}
    found = {
        image["id"]: [
            it for it in file["annotations"] if it["image_id"] == image["id"] and not it["iscrowd"]
        ]
        for image in file["images"]
    }
    chosen = sorted(file["images"], key=lambda it: -len(found[it["id"]]))
    while np.mean([len(found[it["id"]]) for it in chosen]) < BOXES_EACH:
        chosen.pop()
    for name in ("images", "labels"):
        (folder / name).mkdir()
    file["images"], file["annotations"] = [], []
    for number, image in enumerate(chosen * copies, 1):
        source, name = inputs.source() / "coco/images" / image["file_name"], f"{number}.jpg"
        shutil.copyfile(source, folder / "images" / name)
        file["images"].append(image | {"id": number, "file_name": name})
        lines, sides = [], (image["width"], image["height"]) * 2
        for it in found[image["id"]]:
            file["annotations"].append(it | {"id": len(file["annotations"]), "image_id": number})
            x, y, width, height = it["bbox"]
            shares = np.divide((x + width / 2, y + height / 2, width, height), sides)
            lines.append(" ".join(map(str, [labels[it["category_id"]], *shares.round(6)])))
        (folder / f"labels/{number}.txt").write_text("\n".join(lines))
    (folder / "instances.json").write_text(json.dumps(file))
    names = [it["name"] for it in file["categories"]]
    (folder / "data.yaml").write_text(json.dumps({"train": "images", "names": names}))


def pipeline_of(recipe, root, load=(), **more):
    spec = registry.validate(SPECS / f"{recipe}.yaml").spec.model_dump()
    if spec["dataset"]["type"] == "yolo":
        spec["dataset"]["path"] = root / "data.yaml"
    else:
        spec["dataset"] |= {"path": root / "instances.json", "root": root / "images", "load": load}
    return registry.build(spec | more)


def ours(recipe, root, **more):
    pipeline = pipeline_of(recipe, root, **more)
    images_per_second = rate(pipeline, pipeline.num_samples)
    assert pipeline.state_dict()["epoch"] < 70, "the late epochs have lighter augmentation"
    return images_per_second


def under_dataloader(make_dataset, batch_size, per_epoch):
    """A slow peer gets shorter epochs, so that it is timed in about as long as the others."""
    with redirect_stdout(io.StringIO()):  # Their progress reports would break up the table.
        data, collate = make_dataset()
    order = RandomSampler(data, num_samples=per_epoch)
    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": collate}
    return rate(DataLoader(data, batch_size, sampler=order, **options), len(order), warm_epochs=1)


def ultralytics(root, cache):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    about = {"names": dict(enumerate(json.loads((root / "data.yaml").read_text())["names"]))}
    settings = get_cfg(overrides={"cache": cache, "imgsz": 640})
    data = build_yolo_dataset(settings, str(root / "images"), 16, about | {"channels": 3})
    # If Albumentations is installed, Ultralytics adds rare blurs, which the recipe does not have.
    stages = data.transforms.transforms
    stages[:] = [it for it in stages if type(it).__name__ != "Albumentations"]
    return data, data.collate_fn


class _CocoTensors(CocoDetection):
    def _load_image(self, id):
        name = self.coco.loadImgs(id)[0]["file_name"]
        return decode_image(os.path.join(self.root, name), ImageReadMode.RGB)


def _coco(root, as_tensors, stages, keys):
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]
    stages = v2.Compose([*stages, v2.SanitizeBoundingBoxes(), *floats])
    kind = _CocoTensors if as_tensors else CocoDetection
    data = kind(root / "images", root / "instances.json", transforms=stages)
    return wrap_dataset_for_transforms_v2(data, ["boxes", "labels", *keys])


def _stacked(samples):
    images, targets = zip(*samples, strict=True)
    return torch.stack(images), targets


def rt_detr_in_torchvision(root, as_tensors):
    stages = [
        v2.RandomPhotometricDistort(p=0.5),
        v2.RandomZoomOut(fill=0),
        v2.RandomApply([v2.RandomIoUCrop()], 0.8),
        v2.RandomHorizontalFlip(),
        v2.Resize((640, 640)),
    ]
    return _coco(root, as_tensors, stages, []), _stacked


def mask_rcnn_in_torchvision(root, as_tensors):
    stages = [v2.RandomShortestSize(SIDES, 1333), v2.RandomHorizontalFlip()]
    return _coco(root, as_tensors, stages, ["masks"]), lambda it: tuple(zip(*it, strict=True))


class _CocoArrays(CocoDetection):
    def __getitem__(self, index):
        import simplejpeg

        name = self.coco.loadImgs(self.ids[index])[0]["file_name"]
        image = simplejpeg.decode_jpeg(Path(self.root, name).read_bytes())
        found = self._load_target(self.ids[index])
        boxes, labels = ([it[key] for it in found] for key in ("bbox", "category_id"))
        result = self.transforms(image=image, bboxes=boxes, labels=labels)
        return result["image"], (torch.tensor(result["bboxes"]), torch.tensor(result["labels"]))


def rt_detr_in_albumentations(root):
    """It has no zoom out and no IoU crop, so it gets a random pad and a random crop."""
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    stages = [
        A.RandomBrightnessContrast(0.125, 0.5, p=0.75),
        A.HueSaturationValue(9, 64, 0, p=0.75),
        A.ChannelShuffle(p=0.5),
        A.CropAndPad(percent=(0, 1.5), keep_size=False, p=0.5),
        A.RandomCropFromBorders(0.35, 0.35, 0.35, 0.35, p=0.6),
        A.Resize(640, 640),
        A.HorizontalFlip(),
        A.ToFloat(),
        ToTensorV2(),
    ]
    compose = A.Compose(stages, A.BboxParams("coco", ["labels"], clip=True))
    return _CocoArrays(root / "images", root / "instances.json", transforms=compose), _stacked


def targets():
    root = objects(COPIES)

    def peer(name, make, variants, goal, needs=None, batch_size=16):
        timed = partial(under_dataloader, batch_size=batch_size, per_epoch=None if needs else 256)
        each = [partial(timed, partial(make, root, *it)) for it in variants]
        return Peer(f"{name}, 2 workers", each, needs, goal)

    def yolo(goal, cache):
        name = 'Ultralytics with `cache="ram"`' if cache else "Ultralytics"
        return [peer(name, ultralytics, [[cache and "ram"]], goal, "ultralytics")]

    def rt_detr(goal, _):
        return [
            peer("torchvision v2", rt_detr_in_torchvision, [[False], [True]], goal),
            peer("Albumentations", rt_detr_in_albumentations, [[]], None, "albumentations"),
        ]

    def mask_rcnn(goal, _):
        return [peer("torchvision v2", mask_rcnn_in_torchvision, [[False], [True]], goal, None, 2)]

    rows = [
        ("YOLO", partial(ours, "yolo", root), (4, 1.8), yolo),
        ("RT-DETR", partial(ours, "rt_detr", root), (12, 6), rt_detr),
        ("Mask R-CNN", partial(ours, "faster_rcnn", root, load=["masks"]), (6, 3), mask_rcnn),
    ]
    return [
        Case(f"{name}, {label}", "images/s", partial(run, cache=cache), peers(goal, cache))
        for name, run, goals, peers in rows
        for (label, cache), goal in zip(inputs.CACHING.items(), goals, strict=True)
    ]
