"""A notebook shows any pipeline, as a picture where its samples hold images."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from batchwright import registry

RED = np.zeros((8, 12, 12, 3), np.uint8) + np.array([255, 0, 0], np.uint8)
TWO_VIEWS = {"type": "views", "views": {"image": {"count": 2, "transforms": ["to_tensor"]}}}
EPISODE = {"type": "extract_episode", "n_support": 1, "n_query": 1}
EPISODIC = {"sampler": {"type": "episodic", "n_way": 2}}


def shown(fields, transforms, **more):
    dataset = {"type": "arrays", "tensors": {"label": np.arange(8) % 2, **fields}}
    return registry.build({"dataset": dataset, "transforms": transforms, **more})._repr_png_()


def tiles_of(colour, png, side):
    return (np.asarray(Image.open(io.BytesIO(png))) == colour).all(axis=2).sum() / side**2


@pytest.mark.parametrize(("transforms", "tiles"), [([TWO_VIEWS], 2), (["random_flip"], 1)])
def test_each_view_has_its_mask(transforms, tiles):
    png = shown({"image": RED, "mask": np.ones((8, 12, 12), np.int16)}, transforms, masks=["mask"])
    assert tiles_of((255, 0, 0), png, 128) == tiles_of((97, 57, 163), png, 128) == tiles


def test_an_episode_shows_the_first_view_of_each_example():
    assert tiles_of((255, 0, 0), shown({"image": RED}, [TWO_VIEWS, EPISODE], **EPISODIC), 56) == 4


def test_an_episode_of_features_has_no_picture():
    assert shown({"image": np.zeros((8, 64), np.float32)}, [EPISODE], **EPISODIC) is None


def test_bytes_with_their_channels_first():
    png = shown({"image": RED}, [lambda it: torch.tensor(np.array(it)).permute(2, 0, 1)])
    assert tiles_of((255, 0, 0), png, 128) == 1


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_caption_names_just_the_classes_that_were_mixed(monkeypatch, smoothing):
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, at, text, **__: written.append(text))
    collate = {"type": "mixup_cutmix", "label_smoothing": smoothing}
    shown({"image": RED, "label": list("abcdefgh")}, ["to_tensor"], collate=collate, batch_size=8)
    captions = [set(it.split(" + ")) for it in written[1:]]
    assert all(own in it for own, it in zip("abcdefgh", captions, strict=True))
    assert max(map(len, captions)) == 2
