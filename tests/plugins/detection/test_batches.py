"""The batches that detectors take, and the way back from their predictions."""

import json

import pytest
import torch
from annotated import OBJECTS, coco_file, spec_of, write_coco, write_voc
from support import assert_same, refused

import batchwright as bw
from batchwright import coco_results, registry

FRAME = {"frame": "frame"}
SMALL = {"type": "scale", "size": 64}
SQUARE = {"type": "scale", "size": [64, 64]}


def batch_of(dataset, format, *stages, **options):
    collate = {"type": "detection", "format": format, **options}
    return registry.build(spec_of(dataset, *stages, collate=collate)).batch(0)


@pytest.fixture
def photographs(data):
    path = data / "coco/annotations/instances.json"
    return {"type": "coco", "path": path, "root": data / "coco/images"}


@pytest.fixture
def people(data, photographs):
    path = data / "coco/annotations/person_keypoints.json"
    return photographs | {
        "path": path,
        "load": ["masks", "keypoints"],
        "where": {"image_id": [252219, 397133, 226111]},
    }


def test_torchvisions_format(tmp_path):
    dataset = write_coco(tmp_path) | {"load": ["masks"]}
    images, targets = batch = batch_of(dataset, "torchvision", "to_tensor")
    assert_same(batch_of(dataset, "torchvision"), batch)
    assert [(it.shape, it.dtype) for it in images] == [((3, 40, 80), torch.float32)] * 3
    assert [it["labels"].tolist() for it in targets] == [[2, 1], [], [3]]
    assert targets[2]["boxes"].tolist() == [[0, 0, 20, 10]]
    assert (targets[1]["boxes"].shape, targets[1]["masks"].shape) == ((0, 4), (0, 40, 80))
    assert all(torch.is_tensor(it) for it in targets[0].values())


def test_yolos_format(tmp_path):
    dataset = write_coco(tmp_path)
    batch = batch_of(dataset, "yolo")
    assert torch.equal(
        batch["img"], registry.build(spec_of(dataset)).batch(0)["image"].movedim(3, 1)
    )
    assert (batch["cls"].tolist(), batch["batch_idx"].tolist()) == ([[1], [0], [2]], [0, 0, 2])
    assert batch["bboxes"][1].tolist() == [0.75, 0.625, 0.5, 0.75]
    refused(spec_of(dataset, "to_tensor", collate={"type": "detection", "format": "yolo"}), "uint8")


@pytest.mark.slow
def test_detrs_format_is_that_of_hugging_faces_processor(photographs):
    transformers = pytest.importorskip("transformers")
    dataset = photographs | {"where": {"image_id": [252219, 6818, 226111]}}
    file = json.loads(dataset["path"].read_text())
    ours = batch_of(dataset, "detr", relative_to="padded")
    ids = [it["image_id"].item() for it in ours["labels"]]
    plain = registry.build(spec_of(dataset, batch_size=1))
    theirs = transformers.DetrImageProcessor(
        do_resize=False, do_normalize=False, do_convert_annotations=True
    )(
        [it["image"][0].numpy() for it in plain],
        annotations=[
            {
                "image_id": id_,
                "annotations": [it for it in file["annotations"] if it["image_id"] == id_],
            }
            for id_ in ids
        ],
        return_tensors="pt",
    )
    torch.testing.assert_close(ours["pixel_values"], theirs["pixel_values"])
    assert torch.equal(ours["pixel_mask"].long(), theirs["pixel_mask"].long())
    assert not ours["pixel_mask"].all()
    for own, other in zip(ours["labels"], theirs["labels"], strict=True):
        torch.testing.assert_close(own["boxes"], other["boxes"])
        assert own["size"].tolist() == other["size"].tolist()


def test_detrs_boxes_are_shares_of_their_own_image(photographs):
    together = batch_of(photographs, "detr")["labels"]
    alone = registry.build(
        spec_of(photographs, collate={"type": "detection", "format": "detr"}, batch_size=1)
    )
    assert len({tuple(it["size"].tolist()) for it in together}) > 1
    assert_same(together, [alone.batch(at)["labels"][0] for at in range(3)])


@pytest.mark.parametrize("format", ["torchvision", "detr", "yolo"])
def test_workers_give_the_same_batches(people, format):
    collate = {"type": "detection", "format": format}
    spec = spec_of(people, SQUARE, "random_flip", collate=collate, batch_size=2)
    with registry.build(spec | {"loader": {"workers": 1}}) as pipeline:
        assert_same(list(pipeline), list(registry.build(spec | {"loader": {"workers": 0}})))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FasterRCNN", "MaskRCNN", "KeypointRCNN"])
def test_a_finite_loss_in_torchvision(people, name):
    models = pytest.importorskip("torchvision.models.detection")
    backbone = models.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    few = {"box_batch_size_per_image": 8, "min_size": 64, "max_size": 128}
    losses = getattr(models, name)(backbone, 2, **few)(*batch_of(people, "torchvision", SMALL))
    assert all(0 < it < torch.inf for it in losses.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DetrForObjectDetection", "DetrForSegmentation"])
def test_a_finite_loss_in_detr(people, name):
    transformers = pytest.importorskip("transformers")
    stages = {"depths": [1] * 4, "out_indices": [1, 2, 3, 4]}
    layers = {"encoder_layers": 1, "decoder_layers": 1, "num_queries": 8, "num_labels": 1}
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(**stages), **layers)
    assert (
        0 < getattr(transformers, name)(config)(**batch_of(people, "detr", SMALL)).loss < torch.inf
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("DetectionModel", "yolo11n"),
        ("PoseModel", "yolo11n-pose"),
        ("SegmentationModel", "yolo11n-seg"),
    ],
)
def test_a_finite_loss_in_yolo(people, name, file, monkeypatch, tmp_path):
    for key, value in {"OFFLINE": "true", "AUTOINSTALL": "false", "CONFIG_DIR": tmp_path}.items():
        monkeypatch.setenv(f"YOLO_{key}", str(value))
    tasks, settings = (pytest.importorskip(f"ultralytics.{it}") for it in ("nn.tasks", "cfg"))
    model = getattr(tasks, name)(f"{file}.yaml", nc=1, verbose=False)
    model.args = settings.get_cfg(overrides={"overlap_mask": False})
    batch = batch_of(people, "yolo", {"type": "scale", "size": [128, 128]})
    losses = model(batch | {"img": batch["img"].float() / 255})[0]
    assert losses.isfinite().all()
    assert losses[:3].all()


def true_results(pipeline):
    """What a perfect model would give."""
    results = []
    for batch in pipeline:
        if isinstance(batch, tuple):
            truth = [(it["boxes"], it["labels"]) for it in batch[1]]
        elif "pixel_values" in batch:
            truth = [
                (in_pixels(it["boxes"], it["size"]), it["class_labels"]) for it in batch["labels"]
            ]
        elif "img" in batch:
            boxes = in_pixels(batch["bboxes"], batch["img"].shape[2:])
            owns = (batch["batch_idx"] == at for at in range(len(batch["img"])))
            truth = [(boxes[own], batch["cls"][own, 0]) for own in owns]
        else:
            truth = zip(batch["boxes"], batch["labels"], strict=True)
        predictions = [
            {"boxes": boxes, "labels": labels, "scores": torch.ones(len(boxes))}
            for boxes, labels in truth
        ]
        results += coco_results(predictions, batch, pipeline)
    return json.loads(json.dumps(results))


def in_pixels(shares, size):
    centres, halves = shares[:, :2], shares[:, 2:] / 2
    return torch.cat((centres - halves, centres + halves), 1) * torch.as_tensor(size).flip(
        0
    ).repeat(2)


BOXED = [{"type": "scale", "size": 90}, {"type": "center_crop", "size": 256}, "random_flip"]


@pytest.mark.parametrize(
    ("format", "stages"),
    [
        ("torchvision", [SMALL]),
        ("detr", [SMALL, "random_flip", "to_tensor"]),
        ("yolo", BOXED),
        ("yolo", [{"type": "letterbox", "size": 96}]),
        ("yolo", [{"type": "torchvision", "name": "Resize", "size": [48, 64]}]),
        (None, [SQUARE, {"type": "rotate", "degrees": 90}]),
    ],
)
def test_true_boxes_score_a_map_of_one(photographs, format, stages):
    truth = pytest.importorskip("pycocotools.coco").COCO(photographs["path"])
    collate = {"type": "detection", "format": format} if format else "default"
    pipeline = registry.build(spec_of(photographs, *stages, collate=collate, followers=FRAME))
    results = true_results(pipeline)
    evaluation = pytest.importorskip("pycocotools.cocoeval").COCOeval(
        truth, truth.loadRes(results), "bbox"
    )
    evaluation.params.catIds = sorted({it["category_id"] for it in truth.anns.values()})
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_the_way_back_clips_and_takes_category_ids(tmp_path):
    pipeline = registry.build(spec_of(write_coco(tmp_path), SQUARE, followers=FRAME, batch_size=1))
    batch, predicted = pipeline.batch(2), {"boxes": [[-8, 32, 32, 70]], "scores": [0.5]}
    (row,) = coco_results([predicted | {"category_ids": [7]}], batch, pipeline)
    assert row == {
        "image_id": 20,
        "category_id": 7,
        "bbox": pytest.approx([0, 20, 40, 20]),
        "score": 0.5,
    }
    assert coco_results([predicted | {"labels": [2]}], batch, pipeline) == [row]
    with pytest.raises(bw.DataError, match="category_ids"):
        coco_results([predicted | {"labels": [7]}], batch, pipeline)
    batch["frame"][0, 3, 0] += 2
    with pytest.raises(bw.SpecError, match="no way back"):
        coco_results([predicted | {"labels": [2]}], batch, pipeline)


@pytest.mark.parametrize(("format", "part"), [("torchvision", 1), ("detr", "labels")])
def test_the_targets_stand_for_their_batch(tmp_path, format, part):
    collate = {"type": "detection", "format": format}
    pipeline = registry.build(
        spec_of(write_coco(tmp_path), SQUARE, followers=FRAME, collate=collate)
    )
    batch = pipeline.batch(0)
    found = [{"boxes": [[0, 0, 5, 5]], "labels": [1], "scores": [1]}] * len(batch[part])
    rows = coco_results(found, batch[part], pipeline)
    assert rows == coco_results(found, batch, pipeline)
    assert rows[0]["category_id"] == {"torchvision": 0, "detr": 3}[format]


def test_the_way_back_needs_a_frame(tmp_path):
    dataset = write_voc(tmp_path)
    with pytest.raises(bw.SpecError, match="frame: frame"):
        true_results(registry.build(spec_of(dataset)))
    results = true_results(registry.build(spec_of(dataset, followers=FRAME)))
    assert [it["category_id"] for it in results] == [
        it[0] for own in OBJECTS.values() for it in own
    ]


def test_a_dataset_may_give_its_objects_as_tensors():
    image = torch.zeros(20, 30, 3, dtype=torch.uint8).numpy()
    objects = [([[6, 1, 8, 8], [26, 2, 29, 9]], [4, 1]), ([], [])]
    samples = [
        {"image": image, "boxes": torch.tensor(at), "labels": torch.tensor(it)}
        for at, it in objects
    ]
    spec = {
        "boxes": {"boxes": {"with": ["labels"]}},
        "transforms": [{"type": "center_crop", "size": 20}],
        "collate": {"type": "detection", "format": "torchvision"},
        "batch_size": 2,
    }
    _, targets = registry.build(spec, dataset=samples).batch(0)
    assert [it["boxes"].tolist() for it in targets] == [[[1, 1, 3, 8]], []]
    assert [it["labels"].tolist() for it in targets] == [[5], []]


def test_joined_files_keep_their_category_ids_where_those_agree(tmp_path):
    fewer = coco_file({"a": OBJECTS["a"]})
    del fewer["categories"][0]
    parts = [write_coco(tmp_path / "all"), write_coco(tmp_path / "fewer", file=fewer)]
    pipeline = registry.build(spec_of({"type": "concat", "datasets": parts}, followers=FRAME))
    batch = pipeline.batch(0)
    found = {"boxes": [[0, 0, 5, 5]] * 3, "labels": [0, 1, 2], "scores": [1] * 3}
    rows = coco_results([found] * len(batch["boxes"]), batch, pipeline)
    assert [it["category_id"] for it in rows[:3]] == [0, 3, 7]
