"""The same three pictures and their objects, written in each of the detection formats."""

import json

from support import write_image

CLASSES = ["cat", "dog", "emu"]
IDS = [0, 3, 7]
HEIGHT, WIDTH = 40, 80
OBJECTS = {
    "a": [(1, [10, 5, 30, 25]), (0, [40, 10, 80, 40])],
    "b": [],
    "c": [(2, [0, 0, 20, 10])],
}


def write_pictures(folder, objects, first_seed=0):
    for seed, name in enumerate(objects, first_seed):
        write_image(folder / f"{name}.png", (HEIGHT, WIDTH), seed)


def coco_file(objects=OBJECTS):
    images = [
        {"id": 10 * at, "file_name": f"{name}.png", "height": HEIGHT, "width": WIDTH}
        for at, name in enumerate(objects)
    ]
    annotations = [
        {
            "image_id": 10 * at,
            "category_id": IDS[label],
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        }
        for at, own in enumerate(objects.values())
        for label, (left, top, right, bottom) in own
    ]
    categories = [{"id": id_, "name": name} for id_, name in zip(IDS, CLASSES, strict=True)]
    return {"images": images, "annotations": annotations, "categories": categories[::-1]}


def write_coco(root, objects=OBJECTS, file=None):
    write_pictures(root, objects)
    (root / "instances.json").write_text(json.dumps(file or coco_file(objects)))
    return {"type": "coco", "path": root / "instances.json"}


def write_yolo(root, objects=OBJECTS):
    write_pictures(root / "images/train", objects)
    (root / "labels/train").mkdir(parents=True)
    for name, own in objects.items():
        lines = [
            f"{label} {(x + r) / 2 / WIDTH} {(y + b) / 2 / HEIGHT} {(r - x) / WIDTH} {(b - y) / HEIGHT}\n"
            for label, (x, y, r, b) in own
        ]
        (root / f"labels/train/{name}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text(f"train: images/train\nnames: {CLASSES}\n")
    return {"type": "yolo", "path": root / "data.yaml"}


def write_voc(root, objects=OBJECTS):
    write_pictures(root / "JPEGImages", objects)
    (root / "Annotations").mkdir()
    for name, own in objects.items():
        parts = [
            f"<object><name>{CLASSES[label]}</name><difficult>{int(label == 2)}</difficult><bndbox>"
            f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
            for label, (x, y, r, b) in own
        ]
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation><filename>old.jpg</filename>{size}{''.join(parts)}</annotation>"
        (root / f"Annotations/{name}.xml").write_text(text)
    return {"type": "voc", "root": root}


WRITERS = write_coco, write_yolo, write_voc


def spec_of(dataset, *stages, **keys):
    transforms = ["load_images", *stages]
    return {
        "dataset": dataset,
        "transforms": transforms,
        "batch_size": 3,
        "sampler": "sequential",
    } | keys


def objects_in(pipeline):
    """As `OBJECTS` has them."""
    return {
        path.rpartition("/")[2].removesuffix(".png"): [
            (CLASSES.index(pipeline.classes[label]), box)
            for label, box in zip(labels.tolist(), boxes.tolist(), strict=True)
        ]
        for batch in pipeline
        for path, labels, boxes in zip(batch["path"], batch["labels"], batch["boxes"], strict=True)
    }
