"""COCO, YOLO and VOC files, as people have them."""

import json
import pickle
import shutil

import numpy as np
import pytest
from annotated import (
    CLASSES,
    OBJECTS,
    WRITERS,
    coco_file,
    objects_in,
    spec_of,
    write_coco,
    write_pictures,
    write_voc,
    write_yolo,
)
from PIL import Image
from support import assert_same, noise, refused, write_image

import batchwright as bw
from batchwright import registry

each_format = pytest.mark.parametrize("write", WRITERS)
MANY = {f"p{at:02}": [(at % 3, [at, 5, at + 20, 25])] for at in range(20)}
FLIP = {"type": "random_flip", "p": 1}


def read(dataset, **keys):
    return objects_in(registry.build(spec_of(dataset, **keys)))


def notes_of(dataset):
    return "\n".join(registry.build(spec_of(dataset)).index.table.notes)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@each_format
def test_the_formats_agree(tmp_path, write):
    pipeline = registry.build(spec_of(write(tmp_path)))
    assert (pipeline.classes, objects_in(pipeline)) == (CLASSES, OBJECTS)
    batch = pipeline.batch(0)
    assert batch["image_size"].tolist() == [[40, 80]] * 3
    assert len(set(batch["image_id"].tolist())) == 3


@each_format
def test_an_archive_is_read_as_its_folder_is(tmp_path, write):
    dataset = write(tmp_path / "data")
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    assert (
        read({key: str(it).replace("/data", "/data.zip", 1) for key, it in dataset.items()})
        == OBJECTS
    )


@each_format
def test_boxes_are_mended_and_counted(tmp_path, write):
    objects = {"a": [(0, [60, 0, 80.25, 10]), (1, [5, 5, 5, 9]), (2, [85, 5, 90, 9])]}
    dataset = write(tmp_path, objects)
    assert read(dataset) == {"a": [(0, [60, 0, 80, 10])]}
    notes = notes_of(dataset)
    assert "1 box(es) reach beyond" in notes
    assert "2 box(es) have no size" in notes


@each_format
def test_a_box_that_ends_before_it_starts(tmp_path, write):
    refused(spec_of(write(tmp_path, {"a": [(0, [30, 5, 20, 9])]})), "ends before it starts")


@each_format
def test_a_missing_picture(tmp_path, write):
    dataset = write(tmp_path)
    read(dataset)
    next(tmp_path.rglob("c.png")).unlink()
    refused(spec_of(dataset), "/c.", kind=bw.DataError)


@pytest.mark.parametrize("write", [write_coco, write_voc])
def test_a_picture_of_another_size(tmp_path, write):
    dataset = write(tmp_path)
    write_image(next(tmp_path.rglob("c.png")), (20, 40))
    with pytest.raises(bw.BatchwrightError, match=r"(?s)c\.png.*40 x 80"):
        read(dataset)


def test_a_class_outside_the_names(tmp_path):
    file = coco_file()
    file["annotations"][1]["category_id"] = 4
    refused(spec_of(write_coco(tmp_path / "c", file=file)), "annotations[1]", "id 4")
    refused(spec_of(write_yolo(tmp_path / "y", {"a": [(3, [1, 1, 9, 9])]})), "a.txt:1", "class 3")
    refused(spec_of(write_voc(tmp_path / "v") | {"classes": ["cat", "dog"]}), "c.xml", "'emu'")


@each_format
def test_rows_are_chosen_and_a_run_resumes(tmp_path, write):
    dataset = write(tmp_path, MANY)
    folds = spec_of(dataset, folds={"k": 4, "index": 0})
    shares = spec_of(dataset, splits={"train": {"fraction": 0.75}, "valid": {"fraction": 0.25}})
    for spec in (folds, shares):
        train, valid = (objects_in(registry.build(spec, split=it)) for it in ("train", "valid"))
        assert (len(train), len(valid), train | valid) == (15, 5, MANY)
    assert len(limited := read(dataset, limit=4)) == 4
    assert limited.items() <= MANY.items()
    assert read(dataset, where={"image_id": 0}) == {"p00": MANY["p00"]}

    spec = spec_of(dataset, "random_flip", sampler="random")
    pipeline, resumed = registry.build(spec), registry.build(spec)
    batches = iter(pipeline)
    next(batches)
    resumed.load_state_dict(pickle.loads(pickle.dumps(pipeline.state_dict())))
    assert_same(list(resumed), list(batches))


def test_labels_are_the_same_in_every_split(tmp_path):
    some = {"d": [(2, [1, 1, 9, 9])]}
    splits = {
        "train": {"dataset": write_voc(tmp_path / "train")},
        "valid": {"dataset": write_voc(tmp_path / "valid", some)},
    }
    valid = registry.build({"transforms": ["load_images"], "splits": splits}, split="valid")
    assert (valid.classes, valid.batch(0)["labels"][0].tolist()) == (CLASSES, [2])


def test_datasets_are_joined(tmp_path):
    more = {"d": [(2, [0, 0, 20, 10])]}
    parts = [write_voc(tmp_path / "v", more), write_coco(tmp_path / "c")]
    joined = {"type": "concat", "datasets": parts, "keep": ["boxes", "labels"]}
    found = objects_in(registry.build(spec_of(joined, FLIP)))
    assert found["d"] == found["c"] == [(2, [60, 0, 80, 10])]


def test_a_file_is_parsed_again_only_when_it_changes(tmp_path, monkeypatch):
    dataset = write_coco(tmp_path)
    read(dataset)
    with monkeypatch.context() as patch:
        patch.setattr(bw.storage, "read_text", None)
        assert read(dataset) == OBJECTS
    edit(dataset["path"], "[10, 5,", "[11, 5,")
    assert read(dataset)["a"][0] == (1, [11, 5, 31, 25])


def test_an_edited_label_file_is_seen(tmp_path):
    dataset = write_yolo(tmp_path)
    read(dataset)
    edit(tmp_path / "labels/train/c.txt", "2 ", "1 ")
    assert read(dataset)["c"] == [(1, [0, 0, 20, 10])]


def test_roboflows_parent_category(tmp_path):
    file = coco_file()
    for it in file["categories"]:
        it |= {"id": it["id"] + 1, "supercategory": "cat"}
    for it in file["annotations"]:
        it["category_id"] += 1
    file["categories"].append({"id": 0, "name": "cat", "supercategory": "none"})
    dataset = write_coco(tmp_path, file=file)
    assert (registry.build(spec_of(dataset)).classes, read(dataset)) == (CLASSES, OBJECTS)
    assert "1 category(s) only group" in notes_of(dataset)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"bbox"', '"box"', "annotations[0]"),
        ('"image_id": 20', '"image_id": 21', "no image has the id 21"),
        ('"id": 10', '"id": 0', "two images"),
        ('"dog"', '"cat"', "two categories"),
        ("]}", "]", "not a COCO file"),
        ('"height": 40', '"height": 0', "images[0].height"),
        ('"segmentation"', '"outline"', "no `segmentation`"),
        ("[[10, 5, 30, 5, 30, 25, 10, 25]]", '{"size": [40, 80], "counts": [9, 9]}', "40 x 80"),
        ("[[10, 5, 30,", "[[10, 5, 3000,", "far outside"),
    ],
)
def test_faulty_coco_files(tmp_path, old, new, said):
    dataset = write_coco(tmp_path) | {"load": ["masks"]}
    edit(dataset["path"], old, new)
    refused(spec_of(dataset), said)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("is_compressed", [False, True])
def test_masks_are_those_of_pycocotools(data, tmp_path, is_compressed):
    truth = pytest.importorskip("pycocotools.coco").COCO(
        path := data / "coco/annotations/instances.json"
    )
    if is_compressed:
        for it in truth.anns.values():
            runs = truth.annToRLE(it)
            it["segmentation"] = runs | {"counts": runs["counts"].decode()}
        (path := tmp_path / "runs.json").write_text(json.dumps(truth.dataset))
    dataset = {"type": "coco", "path": path, "root": data / "coco/images", "load": ["masks"]}
    crowds = 0
    for batch in registry.build(spec_of(dataset | {"crowds": True}, FLIP, batch_size=1)):
        own = truth.imgToAnns[batch["image_id"].item()]
        for mask, it in zip(batch["masks"][0], own, strict=True):
            assert np.array_equal(mask, truth.annToMask(it)[:, ::-1])
        crowds += batch["iscrowd"][0].sum()
    without = registry.build(spec_of(dataset | {"load": []}, batch_size=1))
    assert (crowds, sum(len(it["boxes"][0]) for it in without)) == (1, 148)


def test_key_points_swap_sides_on_real_people(data):
    path = data / "coco/annotations/person_keypoints.json"
    names = json.loads(path.read_text())["categories"][0]["keypoints"]
    sides = {"left": "right", "right": "left"}
    other = [names.index("_".join(sides.get(it, it) for it in name.split("_"))) for name in names]
    dataset = {"type": "coco", "path": path, "root": data / "coco/images", "load": ["keypoints"]}
    plain, mirrored = (registry.build(spec_of(dataset, *it, batch_size=1)) for it in ([], [FLIP]))
    seen = 0
    for before, after in zip(plain, mirrored, strict=True):
        expected, points = before["keypoints"][0][:, other], after["keypoints"][0]
        expected[..., 0] = before["width"] - expected[..., 0]
        assert_same(points, expected)
        seen += (points[..., 2] > 0).sum()
    assert seen > 100


@pytest.mark.parametrize("names", [["L_Paw", "tail", "R_Paw"], ["LEye", "Label", "REye"]])
def test_other_names_for_the_sides(tmp_path, names):
    file = coco_file()
    file["categories"][0]["keypoints"] = names
    file["annotations"][2]["keypoints"] = [1, 1, 2, 5, 5, 1, 9, 2, 2]
    batch = registry.build(
        spec_of(write_coco(tmp_path, file=file) | {"load": ["keypoints"]}, FLIP)
    ).batch(0)
    assert batch["keypoints"][2].tolist() == [[[71, 2, 2], [75, 5, 1], [79, 1, 2]]]


def test_roboflows_data_yaml(tmp_path):
    dataset = write_yolo(tmp_path)
    (tmp_path / "valid").mkdir()
    for kind in ("images", "labels"):
        (tmp_path / kind / "train").rename(tmp_path / "valid" / kind)
    (tmp_path / "valid/labels/b.txt").unlink()
    dataset["path"].write_text(
        f"path: /content/data\nval: ../valid/images\ntest:\nnc: 3\nnames: {dict(enumerate(CLASSES))}\n"
        f"download: |\n  open('{tmp_path}/ran', 'w')\n"
    )
    assert read(dataset | {"split": "val"}) == OBJECTS
    assert "1 picture(s) have no label file" in notes_of(dataset | {"split": "val"})
    refused(spec_of(dataset | {"split": "test"}), "no split 'test'", "val")
    edit(dataset["path"], "../valid", "gone")
    refused(spec_of(dataset | {"split": "val"}), "gone/images", "`root`")
    assert not (tmp_path / "ran").exists()


def test_a_list_of_pictures_and_names_that_look_like_values(tmp_path):
    dataset = write_yolo(tmp_path)
    (tmp_path / "some.txt").write_text("./images/train/c.png\r\nimages\\train\\a.png\r\n")
    dataset["path"].write_text("train: some.txt\nnames: [no, 007, true]")
    pipeline = registry.build(spec_of(dataset))
    assert pipeline.classes == ["no", "007", "true"]
    assert [it.tolist() for it in pipeline.batch(0)["labels"]] == [[2], [1, 0]]


def test_yolos_polygons_and_key_points(tmp_path):
    dataset = write_yolo(tmp_path, {"a": []})
    (file := tmp_path / "labels/train/a.txt").write_text("1 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75")
    batch = registry.build(spec_of(dataset | {"load": ["masks"]})).batch(0)
    assert batch["boxes"][0].tolist() == [[20, 10, 40, 30]]
    assert batch["masks"][0].sum() == batch["masks"][0][0, 10:30, 20:40].sum() == 400

    file.write_text("1 0.5 0.5 1 1 0.25 0.5 2 0.5 0.25 1")
    edit(dataset["path"], "names", "kpt_shape: [2, 3]\nflip_idx: [1, 0]\nnames")
    batch = registry.build(spec_of(dataset | {"load": ["keypoints"]}, FLIP)).batch(0)
    assert batch["keypoints"][0].tolist() == [[[40, 10, 1], [60, 20, 2]]]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("0 40 20 10 10", "no share"),
        ("0 .5 .5 .1 .1 .9", "6 numbers"),
        ("cat .5 .5 .1 .1", "'cat'"),
    ],
)
def test_faulty_yolo_lines(tmp_path, line, said):
    dataset = write_yolo(tmp_path)
    (tmp_path / "labels/train/b.txt").write_text(f"\n{line}\n")
    refused(spec_of(dataset), "b.txt:2", said, kind=bw.DataError)


@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
def test_yolos_shares_are_of_the_upright_picture(tmp_path, ending):
    dataset = write_yolo(tmp_path, {"c": OBJECTS["c"]})
    (tmp_path / "images/train/c.png").unlink()
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(noise(80, 40)).save(tmp_path / f"images/train/c.{ending}", exif=exif)
    batch = registry.build(spec_of(dataset)).batch(0)
    assert (batch["image"].shape[1:3], batch["boxes"][0].tolist()) == ((40, 80), [[0, 0, 20, 10]])


def test_yolos_shares_follow_an_orientation_that_only_the_loader_finds(tmp_path):
    dataset, file = write_yolo(tmp_path, {"c": OBJECTS["c"]}), tmp_path / "images/train/c.png"
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(noise(80, 40)).save(file, exif=exif)
    data = file.read_bytes()
    tag, pixels, end = (data.index(it) - 4 for it in (b"eXIf", b"IDAT", b"IEND"))
    file.write_bytes(data[:tag] + data[pixels:end] + data[tag:pixels] + data[end:])
    batch = registry.build(spec_of(dataset)).batch(0)
    assert (batch["image"].shape[1:3], batch["boxes"][0].tolist()) == ((40, 80), [[0, 0, 20, 10]])


def test_vocs_lists_and_difficult_objects(tmp_path):
    dataset = write_voc(tmp_path)
    write_pictures(tmp_path / "SegmentationClass", OBJECTS)
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/val.txt").write_text("c\n")
    pipeline = registry.build(spec_of(dataset | {"split": "val"}))
    assert (pipeline.classes, pipeline.batch(0)["difficult"][0].tolist()) == (CLASSES, [1])
    assert read(dataset | {"split": "val", "difficult": False}) == {"c": []}
    refused(spec_of(dataset | {"split": "valid"}), "Did you mean 'val'")


def test_voc_without_a_size(tmp_path):
    dataset = write_voc(tmp_path)
    edit(tmp_path / "Annotations/a.xml", "<width>80", "<width>0")
    assert read(dataset) == OBJECTS
    assert "1 XML file(s) give no size" in notes_of(dataset)


def test_xml_entities_are_refused(tmp_path):
    dataset = write_voc(tmp_path)
    edit(file := tmp_path / "Annotations/a.xml", "dog", "&pet;")
    edit(file, "<annotation>", '<!DOCTYPE annotation [<!ENTITY pet "dog">]><annotation>')
    refused(spec_of(dataset), "a.xml", "entity", kind=bw.DataError)


@pytest.mark.parametrize("is_list", [False, True])
def test_hugging_faces_objects(tmp_path, is_list):
    datasets = pytest.importorskip("datasets")
    write_pictures(tmp_path, OBJECTS)
    members = {
        "bbox": datasets.Sequence(datasets.Value("float32")),
        "category": datasets.ClassLabel(names=CLASSES),
    }
    rows = [[{"bbox": box, "category": label} for label, box in it] for it in OBJECTS.values()]
    if not is_list:
        rows = [{key: [it[key] for it in own] for key in members} for own in rows]
    features = {
        "image": datasets.Image(),
        "objects": [members] if is_list else datasets.Sequence(members),
    }
    files = [{"bytes": (tmp_path / f"{it}.png").read_bytes(), "path": it} for it in OBJECTS]
    table = datasets.Dataset.from_dict(
        {"image": files, "objects": rows}, datasets.Features(features)
    )
    table.to_parquet(tmp_path / "train.parquet")
    spec = {
        "boxes": {"objects.bbox": {"with": ["objects.category"]}},
        "transforms": ["load_images", {"type": "center_crop", "size": [40, 20]}, FLIP],
        "collate": {"type": "detection", "format": "torchvision", "labels": "objects.category"},
        "batch_size": 3,
    }
    in_file = {"dataset": {"type": "parquet", "path": tmp_path / "train.parquet"}}
    for pipeline in (registry.build(spec, dataset=table), registry.build(spec | in_file)):
        targets = pipeline.batch(0)[1]
        assert [it["boxes"].tolist() for it in targets] == [[[0, 10, 10, 40]], [], []]
        assert [it["labels"].tolist() for it in targets] == [[1], [], []]
        assert pipeline.classes == CLASSES
    refused(spec | {"boxes": ["objects.box"]}, "Did you mean 'bbox'", dataset=table)
