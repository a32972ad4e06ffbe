import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import downloads
import numpy as np
import pytest
from downloads import KINDS, numbered, write_lines
from PIL import Image
from support import REPOSITORY, assert_mentions, write_folder, write_image

from batchwright import registry


def save(file, kind):
    """A picture whose brightest channel tells its class."""
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    colour = tuple(200 * (kind == it) for it in KINDS)
    Image.new("RGB", (72, 70), colour).save(file, "PNG" if "png" in str(file)[-3:] else "JPEG")


def read(split):
    """How many samples a split has, and how many have a label. Each must fit its picture."""
    count = labelled = 0
    with registry.build("spec.yaml", split=split) as pipeline:
        for batch in map(pipeline.batch, range(len(pipeline))):
            shown = batch["image"].mean((2, 3)).argmax(1).tolist()
            count += len(shown)
            labels = batch["mask"][:, -1, -1] - 1 if "mask" in batch else batch.get("label", ())
            for channel, label in zip(shown, map(int, labels), strict=False):
                if label >= 0:
                    name = pipeline.classes[label] if pipeline.classes else str(label)
                    assert name in (KINDS[channel], str(channel))
                    labelled += 1
    return count, labelled


def splits():
    return {split: read(split) for split in registry.validate("spec.yaml").by_split}


KAGGLE = {"train": (27, 27), "valid": (3, 3), "test": (6, 0)}
METADATA = KAGGLE | {"test": (6, 6)}
GIVEN = {"train": (30, 30), "valid": (6, 6)}


@pytest.mark.parametrize(
    ("layout", "expected", "said"),
    [
        ("dog_breeds", KAGGLE, "the label is 'breed'"),
        ("train_images", KAGGLE | {"train": (28, 28), "valid": (2, 2)}, "same 'patient_id'"),
        ("dogs_vs_cats", KAGGLE, "daisy.0.jpg is 'daisy'"),
        ("tiny_imagenet", GIVEN | {"test": (6, 0)}, "val/val_annotations.txt names"),
        ("metadata_csv", METADATA, "train/metadata.csv names"),
        ("metadata_jsonl", METADATA, "train/metadata.jsonl names"),
        ("hub_parquet", GIVEN | {"test": (6, 0)}, "data/train-*.parquet"),
        ("shards", GIVEN, "flowers-train-*.tar"),
        ("voc", GIVEN, "ignore_index=255"),
    ],
)
def test_downloads(run, tmp_path, monkeypatch, layout, expected, said):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    if needed := {"hub_parquet": "datasets", "shards": "webdataset"}.get(layout):
        pytest.importorskip(needed)
    getattr(downloads, layout)(tmp_path / "data", save)
    assert said in run("init", "data")
    assert splits() == expected
    assert "No problems found" in run("check", "spec.yaml")


@pytest.mark.parametrize("layout", ["dog_breeds", "tiny_imagenet", "voc"])
def test_a_download_need_not_be_unpacked(run, tmp_path, layout):
    getattr(downloads, layout)(tmp_path / "data", save)
    run("init", "data")
    expected = splits()
    (tmp_path / "spec.yaml").unlink()
    run("init", shutil.make_archive("packed", "zip", "data"))
    assert splits() == expected


def test_a_zip_for_each_split(run, tmp_path):
    downloads.dogs_vs_cats(tmp_path / "data", save)
    for part in ("train", "test1"):
        shutil.make_archive(f"data/{part}", "zip", "data", part)
        shutil.rmtree(f"data/{part}")
    run("init", "data")
    assert splits() == KAGGLE


def test_a_tar_for_each_class(run, tmp_path):
    (tmp_path / "data").mkdir()
    for kind in KINDS:
        save(tmp_path / "one.jpg", kind)
        with tarfile.open(f"data/{kind}.tar", "w") as tar:
            tar.add("one.jpg", f"{kind}_1.JPEG")
    run("init", "data")
    assert splits() == {None: (3, 3)}


@pytest.fixture
def table(tmp_path):
    def table(header, row, folder="images"):
        for number, kind in numbered(30):
            save(tmp_path / f"data/{folder.format(kind)}/x{number}.jpg", kind)
        rows = (row(f"x{number}", kind, number) for number, kind in numbered(30))
        write_lines(tmp_path / "data/table.csv", [*filter(None, [header]), *rows])

    return table


EIGHT_ONE_ONE = {"train": (24, 24), "valid": (3, 3), "test": (3, 3)}


@pytest.mark.parametrize(
    ("header", "row", "folder"),
    [
        (None, lambda x, kind, _: f"{x},{kind}", "images"),
        ("Flowers of 2020\n\nid;sort", lambda x, kind, _: f"{x};{kind}", "images"),
        (",sort,photo", lambda x, kind, n: f"{n},{kind},images\\{x}.jpg", "images"),
        ("photo,size,sort", lambda x, kind, n: f"{x}.jpg,{n},{kind}", "images/{}"),
    ],
)
def test_tables(run, table, header, row, folder):
    table(header, row, folder)
    run("init", "data")
    assert splits() == EIGHT_ONE_ONE


@pytest.mark.parametrize(
    ("column", "train", "valid"), [("set", "train", "Val"), ("is_valid", "False", "True")]
)
def test_a_column_of_splits(run, table, column, train, valid):
    table(f"id,{column},sort", lambda x, kind, n: f"{x},{valid if n < 7 else train},{kind}")
    run("init", "data")
    assert splits() == {"train": (23, 23), "valid": (7, 7)}


@pytest.mark.parametrize(
    ("header", "row", "options", "shape"),
    [
        ("id,sort,size", lambda x, kind, n: f"{x},{kind},{n % 2}", "--label sort", ()),
        ("id,a,b", lambda x, _, n: f"{x},{n % 2},{n % 3}", "--label a,b", (2,)),
        ("id,text", lambda x, kind, _: f"{x},a {kind} named {x}", "--label none", None),
        (
            "id,tags",
            lambda x, kind, n: f"{x},{kind}{' wet' * (n % 2)}",
            "--target multi_label",
            (4,),
        ),
    ],
)
def test_it_says_which_option_settles_a_doubt(run, table, tmp_path, header, row, options, shape):
    table(header, row)
    assert options.split()[0] in run("init", "data", status=1)
    assert not (tmp_path / "spec.yaml").exists()
    run("init", "data", *options.split())
    batch = registry.build("spec.yaml", split=None if shape is None else "train").batch(0)
    assert (batch["label"].shape[1:] if "label" in batch else None) == shape


def test_what_it_refuses(run, table, tmp_path):
    table("id,sort", lambda x, kind, _: f"{x},{kind}")
    assert_mentions(run("init", "data/images", status=1), "table.csv", "--label none")
    shutil.copy("data/table.csv", "data/other.csv")
    assert_mentions(run("init", "data", status=1), "other.csv, table.csv")
    (tmp_path / "data/images/x0.jpg").unlink()
    assert_mentions(run("init", "data/table.csv", status=1), "table.csv:2", "no file")
    write_folder(tmp_path / "parts", {"images": 2, "extra": 2})
    assert "--label folders" in run("init", "parts", status=1)
    assert not (tmp_path / "spec.yaml").exists()
    assert "Classes: 2" in run("init", "parts", "--label", "folders")
    write_lines(tmp_path / "saved/train/data-00000-of-00001.arrow", [])
    assert "load_from_disk" in run("init", "saved", "--out", "-", status=1)
    assert "exists already" in run("init", "parts", status=1)
    assert "does not exist" in run("init", "absent", "--out", "-", status=1)


def test_camera_names_are_not_classes(run, tmp_path):
    for number in range(8):
        write_image(tmp_path / f"data/{('IMG', 'DSC')[number % 2]}_{number}.png")
    assert "--label-pattern" in run("init", "data", "--out", "-")
    assert "Classes: 2" in run("init", "data", "--label-pattern", "^([A-Z]+)_")


def test_masks_beside_images_in_each_split(run, tmp_path):
    for part in ("train", "val", "test"):
        for number, kind in numbered(3):
            save(tmp_path / f"data/{part}/images/{number}.jpg", kind)
            if part != "test":
                (tmp_path / f"data/{part}/masks").mkdir(exist_ok=True)
                Image.new("L", (72, 70), number + 1).save(f"data/{part}/masks/{number}_mask.png")
    run("init", "data")
    assert splits() == {"train": (3, 3), "valid": (3, 3), "test": (3, 0)}
    (tmp_path / "data/val/masks/1_mask.png").unlink()
    assert "no image for 1 name(s): 1_mask" in run("check", "spec.yaml", status=1)


@pytest.mark.parametrize("recipe", ["trivial_augment", "deit", "simclr", "dino"])
def test_the_recipes_are_those_of_the_examples(run, tmp_path, recipe):
    write_folder(tmp_path / "data", {"cat": 4, "dog": 4}, (80, 80))
    run("init", "data", "--recipe", recipe, "--size", 224)
    ours = registry.validate("spec.yaml")
    theirs = registry.validate(REPOSITORY / f"examples/recipes/{recipe}.yaml")

    def outline(recipes):
        (it,) = recipes.by_split.values()
        every = [
            inner for stage in (*it.transforms, it.sampler, it.collate) for inner in stage.walk()
        ]
        return [(stage.name, None if stage.nested else stage.keywords) for stage in every]

    assert outline(ours) == outline(theirs)


def test_a_recipe_changes_only_training(run, tmp_path):
    downloads.dog_breeds(tmp_path / "data", save)
    run("init", "data", "--recipe", "simclr", "--size", 16)
    assert registry.build("spec.yaml", split="train").batch(0)["views"].shape == (27, 2, 3, 16, 16)
    assert read("valid") == (3, 3)


def test_episodes(run, tmp_path):
    write_folder(tmp_path / "data", {f"c{number}": 4 for number in range(10)})
    run("init", "data", "--way", 2, "--shots", 1)
    train, test = (registry.build("spec.yaml", split=split) for split in ("train", "test"))
    assert (len(train.classes), len({*train.classes, *test.classes})) == (6, 8)
    assert test.batch(0)["xq"].shape == (2, 3, 3, 8, 8)
    assert "advice" not in run("check", "spec.yaml")


def test_other_kinds_of_data(run, tmp_path, photos, glyphs):
    odd = shutil.copytree(photos, tmp_path / '~my "photos": #1 ${x}')
    for name in ("train", "val"):
        write_folder(tmp_path / "parts" / name, {"a": 2, "b": 2})
    write_folder(tmp_path / "vehicles", {"train": 2, "bus": 1})
    for folder in ("table/images", "flat"):
        write_image(tmp_path / folder / "x.png", (90, 120))
    (tmp_path / "table/ids.csv").write_text("id;label\nx;cat\n")
    (tmp_path / "table/list.txt").write_text("x.png 2\n")
    np.savez(tmp_path / "data.npz", image=np.zeros((3, 4, 4), np.uint8), label=[0, 1, 0])
    expected = {
        odd: ("image", (20, 3, 20, 20)),
        "parts": ("image", (4, 3, 8, 8)),
        "vehicles": ("label", (3,)),
        "flat": ("image", (1, 3, 78, 78)),
        "table/ids.csv": ("label", (1,)),
        "table/list.txt": ("label", (1,)),
        "data.npz": ("image", (3, 1, 4, 4)),
        glyphs: ("xs", (5, 4, 1, 28, 28)),
    }
    for number, (source, (field, shape)) in enumerate(expected.items()):
        run("init", source, "--out", spec := f"{number}.yaml")
        split = "train" if registry.validate(spec).spec.splits else None
        assert registry.build(spec, split=split).batch(0)[field].shape == shape
        assert "No problems" in run("check", spec)


def test_a_table_of_credits_does_not_replace_class_folders(run, table):
    table("file,author", lambda x, kind, n: f"{kind}/{x}.jpg,person {n % 2}", "{}")
    assert "--label folders" in run("init", "data", status=1)
    run("init", "data", "--label", "folders")
    assert splits() == EIGHT_ONE_ONE


def follow_the_tutorial(monkeypatch, *titles):
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    scripts = dict(re.findall(r'```python title="(.+?)"\n(.*?)```', page, re.DOTALL))
    monkeypatch.setattr(sys, "argv", [titles[0], "spec.yaml"])
    exec("\n".join(scripts[title] for title in titles), {})


def test_the_tutorial_gives_a_submission(run, tmp_path, monkeypatch):
    downloads.dog_breeds(tmp_path / "data", save)
    run("init", "data", "--size", 16)
    follow_the_tutorial(monkeypatch, "train.py", "submission.py")
    ours, sample = (
        [line.split(",") for line in (tmp_path / name).read_text().splitlines()]
        for name in ("submission.csv", "data/sample_submission.csv")
    )
    assert (ours[0], [row[0] for row in ours]) == (sample[0], [row[0] for row in sample])
    predicted = (tmp_path / "predictions.csv").read_text().split()[1:]
    assert [row.split(",")[1] for row in predicted] == [*KINDS, *KINDS]


def test_the_tutorial_predicts_masks(run, tmp_path, monkeypatch):
    downloads.voc(tmp_path / "data", save)
    run("init", "data", "--size", 16)
    follow_the_tutorial(monkeypatch, "segment.py")
    masks = [np.asarray(Image.open(it)) for it in sorted(tmp_path.glob("predictions/*.png"))]
    assert [np.median(mask) for mask in masks] == [1, 2, 3] * 2


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (lambda x, *_: f"{x},", "no labels"),
        (lambda x, kind, _: f"{x.upper()}_,{kind}", "no labels"),
        (lambda *_: "", "no rows"),
    ],
)
def test_a_table_that_gives_no_labels_is_not_passed_over(run, table, row, said):
    table("id,sort", row)
    assert_mentions(run("init", "data", status=1), said, "table.csv", "--label ")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_one_table_for_all_the_split_folders(run, tmp_path, name):
    rows = [(f"{'train' if n < 30 else 'test'}/{n}.jpg", kind) for n, kind in numbered(36)]
    for file, kind in rows:
        save(tmp_path / "data" / file, kind)
    objects = [json.dumps({"file_name": file, "sort": kind}) for file, kind in rows]
    cells = ["file_name,sort", *map(",".join, rows)]
    write_lines(tmp_path / "data" / name, cells if name.endswith("csv") else objects)
    run("init", "data")
    assert splits() == METADATA


def test_masks_are_not_taken_for_images_with_a_class_in_their_names(run, tmp_path):
    for number, kind in numbered(30):
        save(tmp_path / f"data/images/{kind}_{number}.jpg", kind)
        save(tmp_path / f"data/annotations/trimaps/{kind}_{number}.png", None)
    run("init", "data", "--label-pattern", "^([a-z]+)_")
    assert splits() == EIGHT_ONE_ONE


def test_each_table_may_spell_the_labels_its_own_way(run, tmp_path):
    for part, header, count in (("train", "file,label", 30), ("val", "File,Label", 6)):
        for number, kind in numbered(count):
            save(tmp_path / f"data/{part}/{number}.jpg", kind)
        rows = [f"{number}.jpg,{kind}" for number, kind in numbered(count)]
        write_lines(tmp_path / f"data/{part}.csv", [header, *rows])
    run("init", "data")
    assert splits() == GIVEN
    write_lines(tmp_path / "data/val.csv", ["file,class", *rows])
    assert_mentions(run("init", "data", "--out", "-", status=1), "val.csv", "'class'", "'label'")


def test_a_patient_stays_in_one_split_beside_a_column_of_splits(run, table):
    def patients(split):
        return {it for batch in registry.build("spec.yaml", split=split) for it in batch["patient"]}

    def rows(trained):
        return lambda x, kind, n: f"{x},{n // 2},{'train' if n < trained else 'test'},{kind}"

    table("id,patient,set,sort", rows(24))
    run("init", "data")
    assert patients("train").isdisjoint(patients("valid"))
    table("id,patient,set,sort", rows(25))
    Path("spec.yaml").unlink()
    assert "'patient' in several splits" in run("init", "data")
    assert patients("train").isdisjoint(patients("valid"))


@pytest.mark.parametrize(
    ("folder", "name", "options"),
    [
        ("images/{}", "train_test_split.txt", []),
        ("images/{}", "meta/train.txt", ["--label", "folders"]),
        ("images", "list_eval_partition.txt", []),
    ],
)
def test_it_says_when_its_splits_are_not_the_published_ones(
    run, table, tmp_path, folder, name, options
):
    table("id,sort", lambda x, kind, _: f"{x},{kind}", folder)
    write_lines(tmp_path / "data" / name, ["1 0", "2 1"])
    assert f"not the published splits, which {name}" in run("init", "data", *options)


def test_a_table_of_the_classes_is_no_rival_to_that_of_the_images(run, tmp_path):
    parts = {"Train": numbered(33), "Test": numbered(6), "Meta": numbered(3)}
    for part, rows in parts.items():
        for number, kind in rows:
            save(tmp_path / f"data/{part}/{number}.png", kind)
        cells = (f"{part}/{number}.png,{KINDS.index(kind)}" for number, kind in rows)
        write_lines(tmp_path / f"data/{part}.csv", ["Path,ClassId", *cells])
    run("init", "data")
    assert splits() == {"train": (30, 30), "valid": (3, 3), "test": (6, 6)}


def test_labels_in_a_form_that_is_not_read_are_not_passed_over(run, tmp_path):
    save(tmp_path / "data/jpg/image_00001.jpg", "rose")
    (tmp_path / "data/imagelabels.mat").write_bytes(b"MATLAB")
    assert_mentions(run("init", "data", status=1), "imagelabels.mat", "CSV", "--label none")


def test_parquet_that_is_partitioned_by_label(run, tmp_path):
    pandas = pytest.importorskip("pandas")
    rows = []
    for number, kind in enumerate(["rose", "tulip"] * 10):
        save(file := tmp_path / f"{number}.jpg", kind)
        rows.append({"image": file.read_bytes(), "label": kind})
    pandas.DataFrame(rows).to_parquet("data", partition_cols=["label"])
    run("init", "data")
    assert registry.build("spec.yaml", split="valid").classes == ["rose", "tulip"]


def test_it_asks_which_of_two_columns_of_parquet_is_the_label(run, tmp_path):
    pandas = pytest.importorskip("pandas")
    save(tmp_path / "one.jpg", "rose")
    row = {"img": (tmp_path / "one.jpg").read_bytes(), "fine_label": "rose", "coarse_label": "x"}
    pandas.DataFrame([row]).to_parquet("train.parquet")
    assert "fine_label, coarse_label" in run("init", "train.parquet", status=1)
    run("init", "train.parquet", "--label", "none", "--out", "-")
    run("init", "train.parquet", "--label", "fine_label")
    assert splits() == {None: (1, 1)}


@pytest.mark.parametrize("labelled", [False, True])
def test_a_patient_who_is_also_in_the_test_table(run, tmp_path, labelled):
    downloads.train_images(tmp_path / "data", save, count=60)
    rows = [f"{n},{'q' * bool(n)}p{n},2" + f",{n % 3}" * labelled for n in range(6)]
    write_lines(
        tmp_path / "data/test.csv", ["id_code,patient_id,age" + ",diagnosis" * labelled, *rows]
    )
    assert "'patient_id' in several splits" in run("init", "data")
    train, valid = (
        [it for batch in registry.build("spec.yaml", split=split) for it in batch["patient_id"]]
        for split in ("train", "valid")
    )
    assert (len(train), len(valid), set(train) & set(valid)) == (54, 6, set())


def test_parquet_without_images(run):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame({"text": ["a", "b"], "label": [0, 1]}).to_parquet("train.parquet")
    assert_mentions(run("init", "train.parquet", status=1), "no column of images", "text")


def test_arrays_without_images(run):
    np.savez("data.npz", x=np.zeros((3, 4)), label=[0, 1, 0])
    assert "No field is an `image`" in run("init", "data.npz")


def test_masks_in_parquet(run, tmp_path):
    pandas = pytest.importorskip("pandas")
    save(tmp_path / "one.jpg", "rose")
    Image.new("L", (72, 70), 2).save("mask.png")
    files = {"image": "one.jpg", "annotation": "mask.png"}
    row = {name: Path(file).read_bytes() for name, file in files.items()}
    pandas.DataFrame([row]).to_parquet("train.parquet")
    run("init", "train.parquet")
    assert registry.build("spec.yaml").batch(0)["annotation"].unique().tolist() == [2]


def test_it_asks_which_of_two_columns_names_the_files(run, table):
    table("photo,twin,label", lambda x, kind, n: f"{x}.jpg,x{(n + 1) % 30}.jpg,{kind}")
    assert_mentions(run("init", "data", status=1), "photo, twin", "--file-column")
    run("init", "data", "--file-column", "photo")
    assert splits() == EIGHT_ONE_ONE


def test_it_asks_which_of_two_folders_a_table_names(run, table):
    for folder in ("small", "large"):
        table("id,label", lambda x, kind, _: f"{x},{kind}", folder)
    assert_mentions(run("init", "data", status=1), "large/ or in small/", "--images")
    assert "root: data/large" in run("init", "data", "--images", "large")


def test_a_folder_of_examples_beside_the_classes(run, tmp_path):
    write_folder(tmp_path / "data", {"Dataset/a": 3, "Dataset/b": 3, "Examples": 2})
    assert "--images Dataset" in run("init", "data", status=1)
    run("init", "data", "--images", "Dataset")
    assert registry.build("spec.yaml").classes == ["a", "b"]


def test_classes_of_scenes_are_not_taken_for_splits(run, tmp_path):
    names = ["train_interior", "train_station", "test_track", "alley", "bar", "cafe", "dam", "inn"]
    write_folder(tmp_path / "data", dict.fromkeys(names, 1))
    assert "Classes: 8" in run("init", "data")


def test_folders_that_only_divide_a_tables_images_are_no_classes(run, tmp_path):
    for number, kind in numbered(30):
        save(tmp_path / f"data/part_{number // 10}/x{number}.jpg", kind)
    write_lines(tmp_path / "data/meta.csv", ["id,dx", *(f"x{n},{it}" for n, it in numbered(30))])
    assert_mentions(run("init", "data", status=1), "meta.csv", "several folders")


def test_a_numbered_list_does_not_replace_class_folders(run, tmp_path):
    for number, kind in numbered(30):
        save(tmp_path / f"data/images/{kind}/{number}.jpg", kind)
    write_lines(tmp_path / "data/images.txt", (f"{n + 1} {it}/{n}.jpg" for n, it in numbered(30)))
    run("init", "data")
    assert splits() == EIGHT_ONE_ONE


def test_masks_in_a_shard(run, tmp_path):
    save(tmp_path / "a.jpg", "rose")
    Image.new("L", (72, 70), 2).save("a.mask.png")
    with tarfile.open("shard.tar", "w") as tar:
        tar.add("a.jpg")
        tar.add("a.mask.png")
    assert "type: webdataset" in run("init", "shard.tar")
    assert splits() == {None: (1, 1)}


def test_turned_classes_keep_their_colours(run, tmp_path):
    write_folder(tmp_path / "data", {"a": 2, "b": 2})
    write_lines(tmp_path / "data/classes.txt", ["a/rot000", "a/rot090", "b/rot000"])
    run("init", "data/classes.txt", "--size", 8)
    assert registry.build("spec.yaml").batch(0)["xs"].shape == (3, 1, 3, 8, 8)
