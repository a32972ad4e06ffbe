"""Images and masks, laid out as well-known downloads lay them out."""

import json

import numpy as np
import pytest
from PIL import Image
from support import assert_mentions

from batchwright import registry


def write(root, image, mask, numbers, grey=False):
    """The mask of number n holds n, and its image is noise."""
    for n in numbers:
        pixels = np.random.default_rng(n).integers(256, size=(24, 32, 3), dtype=np.uint8)
        pictures = {
            image: Image.fromarray(pixels[..., 0] if grey else pixels),
            mask: Image.new("L", (32, 24), n),
        }
        for name in filter(None, pictures):
            (file := root / "data" / name.format(n=n, odd=n % 2)).parent.mkdir(
                parents=True, exist_ok=True
            )
            pictures[name].save(file)


def pairs(split=None):
    with registry.build("spec.yaml", split=split) as pipeline:
        batch = pipeline.batch(0)
    files = ([it.partition("/data/")[2] for it in batch[field]] for field in ("path", "mask_path"))
    return sorted(zip(*files, strict=True))


def expected(image, mask, numbers):
    return sorted(tuple(it.format(n=n, odd=n % 2) for it in (image, mask)) for n in numbers)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("image/{n}.png", "label/{n}.png"),
        ("images/{n}.jpg", "masks/{n}.jpg"),
        ("raw/{n}.png", "raw_truth/{n}_L.png"),
        ("images/{n}_training.tif", "1st_manual/{n}_manual1.gif"),
        ("a/scan_{n}.png", "b/lesion_{n}.png"),
        ("kind{odd}/Imgs/num_{n}.jpg", "kind{odd}/Imgs/num_{n}.png"),
        ("case{odd}/slice_{n}.tif", "case{odd}/slice_{n}_mask.tif"),
        ("case{n}/scan.png", "case{n}/outline.png"),
        ("all/00{n}_image.png", "all/00{n}_mask.png"),
        ("frames/clip{odd}/{n}.jpg", "truth/clip{odd}/{n}.png"),
    ],
)
def test_masks_are_found_under_any_names(run, tmp_path, image, mask):
    write(tmp_path, image, mask, range(1, 7), grey=True)
    run("init", "data")
    assert pairs() == expected(image, mask, range(1, 7))


@pytest.mark.parametrize("options", [[], ["--images", "*", "--masks", "*annot"]])
def test_a_folder_of_masks_beside_each_split(run, tmp_path, options):
    parts = {"train": "train", "valid": "val", "test": "test"}
    for at, it in enumerate(parts.values()):
        write(tmp_path, it + "/{n}.png", it + "annot/{n}.png", range(3 * at, 3 * at + 3))
    run("init", "data", *options)
    for at, (split, it) in enumerate(parts.items()):
        numbers = range(3 * at, 3 * at + 3)
        assert pairs(split) == expected(it + "/{n}.png", it + "annot/{n}.png", numbers)
    assert "No problems" in run("check", "spec.yaml")


def test_two_options_choose_among_several_sets_of_masks(run, tmp_path):
    image, mask = "left/{}/city{{odd}}/{{n}}_left.png", "fine/{}/city{{odd}}/{{n}}_fine_{}.png"
    for part in ("train", "val"):
        for kind in ("ids", "instances"):
            write(tmp_path, image.format(part), mask.format(part, kind), range(6))
    assert_mentions(run("init", "data", status=1), "several sets of masks", "--masks")
    assert "Did you mean" in run("init", "data", "--masks", "fine/trian/city0", status=1)
    run("init", "data", "--images", "data/left", "--masks", "fine/*_ids.png")
    assert pairs("valid") == expected(image.format("val"), mask.format("val", "ids"), range(6))


def test_masks_with_unrelated_names_are_refused(run, tmp_path):
    write(tmp_path, "a/{n}.png", "b/{n}{n}7.png", range(1, 5))
    assert "not named after" in run("init", "data", "--images", "a", "--masks", "b", status=1)


def test_images_without_masks_are_left_out_and_counted(run, tmp_path):
    write(tmp_path, "images/{n}.png", "masks/{n}.png", range(4))
    write(tmp_path, "images/{n}.png", None, range(4, 7))
    assert_mentions(run("init", "data"), "3 have none", "skip_unmasked: true")
    assert pairs() == expected("images/{n}.png", "masks/{n}.png", range(4))
    assert "no image for 3 name(s)" in run(
        "check", "spec.yaml", "--set", "dataset.skip_unmasked=false", status=1
    )


def test_classes_that_are_numbered_alike_are_no_masks(run, tmp_path):
    for name in ("faces", "masks"):
        write(tmp_path, name + "/{n}.png", None, range(4))
    assert "Classes: 2" in run("init", "data")
    write(tmp_path, None, "blank/{n}.png", range(4))
    assert "Classes: 3" in run("init", "data", "--out", "other.yaml")


def test_classes_without_the_masks_that_lie_among_their_images(run, tmp_path):
    write(tmp_path, "kind{odd}/{n}.jpg", "kind{odd}/{n}.png", range(6))
    printed = run("init", "data", "--label", "folders", "--images", "*.jpg")
    assert "Samples: all 6. Classes: 2" in printed


def test_check_sees_masks_that_are_read_as_a_class(run, saved, tmp_path):
    write(tmp_path, "scans/{n}.png", "outlines/{n}.png", range(4))
    spec = saved({"dataset": {"type": "image_folder", "root": "data"}, "sampler": "random"})
    (problem,) = json.loads(run("check", spec, "--json", status=1))["problems"]
    assert (problem["kind"], "images and masks" in problem["message"]) == ("layout-classes", True)


def test_a_models_outputs_are_not_taken_for_test_images(run, tmp_path):
    write(tmp_path, "train/image/{n}.png", "train/label/{n}.png", range(4))
    for name in ("test/{n}.png", "test/{n}_predict.png"):
        write(tmp_path, name, None, range(3))
    assert_mentions(run("init", "data"), "Not used: test/", "0_predict.png", "Samples: all 4")


@pytest.mark.parametrize(
    ("mode", "paints", "numbers"),
    [
        ("L", [0, 255, 255], [0, 1, 1]),
        ("RGB", [(0, 0, 0), (128, 0, 0), (0, 64, 0)], [0, 2, 1]),
    ],
)
def test_levels_and_colours_become_class_numbers(run, tmp_path, mode, paints, numbers):
    write(tmp_path, "images/{n}.png", "masks/{n}.png", range(3))
    for n, paint in enumerate(paints):
        Image.new(mode, (32, 24), paint).save(tmp_path / f"data/masks/{n}.png")
    run("init", "data")
    with registry.build("spec.yaml") as pipeline:
        batch = pipeline.batch(0)
    found = dict(zip(batch["mask_path"], batch["mask"], strict=True))
    assert [found[it].unique().tolist() for it in sorted(found)] == [[it] for it in numbers]


def test_masks_of_sixteen_bits_get_no_palette(run, tmp_path):
    write(tmp_path, "images/{n}.png", "masks/{n}.png", range(3))
    for n in range(3):
        Image.new("I;16", (32, 24), 1000 + n).save(tmp_path / f"data/masks/{n}.png")
    assert "class numbers" in run(
        "init", "data", "--images", "images", "--masks", "masks", status=1
    )
