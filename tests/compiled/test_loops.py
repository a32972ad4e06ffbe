import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchwright as bw
from batchwright import compiled

RNG = np.random.default_rng(0)
PICTURES = [
    RNG.integers(256, size=shape, dtype=np.uint8) for shape in [(5, 7, 3), (1, 1, 1), (9, 4, 3)]
]
IMAGES = bw.Images.of(PICTURES)


def added(level, amount):
    return level + amount


@compiled.loop
def add(source, target, amount, shift):
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            for channel in range(target.shape[2]):
                target[y, x, channel] = added(source[y + shift[0], x + shift[1], channel], amount)


def equal(images, expected):
    return all(np.array_equal(a, b) for a, b in zip(images.arrays(), expected, strict=True))


def test_each_image_gets_its_own_row_of_an_array_and_all_of_a_list():
    result = add(IMAGES, np.array([1, 2, 3]), [0, 0])
    assert equal(result, [picture + at for at, picture in enumerate(PICTURES, 1)])


def test_pending_work_is_done_first_and_unchosen_images_pass_as_views():
    own = [picture.copy() for picture in PICTURES]
    where = np.array([True, False, True])
    result = add(bw.Images.of(own).mirror(), np.array([1, 2, 3]), [0, 0], where=where)
    own[1][:] = 9
    assert equal(result, [own[0][:, ::-1] + 1, own[1], own[2][:, ::-1] + 3])
    assert add(IMAGES, 1, [0, 0], where=np.zeros(3, bool)) is IMAGES


def test_targets_may_have_other_shapes():
    result = add(IMAGES[::2], 0, [1, 2], shapes=(3, 2, 1))
    assert equal(result, [picture[1:4, 2:4, :1] for picture in PICTURES[::2]])


@pytest.mark.parametrize("times", [(1, 1, 1), (3, 1, 1), (1, 1, 4), (1, 9, 1)])
def test_a_target_never_overwrites_a_source_that_is_still_needed(times):
    @compiled.loop
    def tile(source, target):
        for at in range(target.size - 1, -1, -1):
            target.flat[at] = source.flat[at % source.size]

    shapes = IMAGES.shapes
    shapes[:, 0] *= times
    expected = [np.tile(it[:, ::-1], (n, 1, 1)) for it, n in zip(PICTURES, times, strict=True)]
    assert equal(tile(IMAGES.mirror(), shapes=shapes), expected)


def test_a_thread_reuses_only_memory_that_is_free_and_leaves_none_behind():
    black, blocks = bw.Images.of(np.zeros((2, 200, 200, 3), np.uint8)), []

    def work():
        kept = [add(black, level, [0, 0]) for level in range(3)]
        dropped = {int(add(black, 9, [0, 0]).addresses[0]) for _ in range(3)}
        blocks.extend(weakref.ref(it._owners[0].base) for it in kept)
        return [np.unique(it.array()).tolist() for it in kept], len(dropped)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() == ([[0], [1], [2]], 1)
        assert all(block() is not None for block in blocks)
    assert all(block() is None for block in blocks)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((IMAGES, np.ones(2), [0, 0]), {}, "2 rows of `amount` for 3 images"),
        ((IMAGES, 1), {}, r"takes \(images, amount, shift\)"),
        ((IMAGES, "one", [0, 0]), {}, "numbers for `amount`"),
        ((IMAGES, 1, [0, 0]), {"where": [0, 2, 1]}, "3 booleans"),
        ((IMAGES, 1, [0, 0]), {"where": [True]}, "3 booleans"),
        ((IMAGES, 1, [0, 0]), {"shapes": (1, 0, 1)}, "`shapes`"),
        ((IMAGES, 1, [0, 0]), {"shapes": [(1, 1, 1)] * 2}, "`shapes`"),
        ((IMAGES, 1, [0, 0]), {"shapes": (2**20, 2**20, 3)}, "GB"),
        ((IMAGES.to_float(), 1, [0, 0]), {}, "before to_tensor"),
    ],
)
def test_wrong_arguments_are_refused(arguments, keywords, message):
    with pytest.raises(bw.BatchwrightError, match=message):
        add(*arguments, **keywords)


def test_checking_finds_a_wrong_index_in_a_helper_and_a_gap():
    def last(source, beyond):
        return source[source.shape[0] - 1 + beyond, 0, 0]

    @compiled.loop
    def corner(source, target, beyond):
        target[0, 0, 0] = last(source, beyond)

    with compiled.checked():
        assert equal(corner(IMAGES, 0, shapes=(1, 1, 1)), [it[-1:, :1, :1] for it in PICTURES])
        with pytest.raises(bw.PluginError, match="corner uses an index that is out of bounds"):
            corner(IMAGES, 1, shapes=(1, 1, 1))
        with pytest.raises(bw.PluginError, match="corner must write all of its target"):
            corner(IMAGES, 0)


def test_a_function_that_a_loop_calls_can_print_and_raise(capsys):
    def report(level):
        print("level", level)
        if level:
            raise ValueError("too bright")

    @compiled.loop
    def inspect(source, target):
        report(source[0, 0, 0])

    inspect(bw.Images.of(np.zeros((1, 1, 1, 1), np.uint8)))
    assert capsys.readouterr().out == "level 0\n"
    with pytest.raises(ValueError, match="too bright"):
        inspect(bw.Images.of(np.ones((1, 1, 1, 1), np.uint8)))


def test_the_source_cannot_be_written_and_that_shows_though_no_image_is_chosen():
    @compiled.loop
    def vandal(source, target):
        source[0, 0, 0] = 1

    with pytest.raises(Exception, match="readonly"):
        vandal(IMAGES, where=np.zeros(3, bool))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs lazy annotations and constant slices")
def test_a_loop_with_slices_and_names_for_type_checkers_only():
    @compiled.loop
    def mirror(source: Pixels, target: Pixels):  # noqa: F821
        target[:] = source[:, ::-1]

    assert equal(mirror(IMAGES), [picture[:, ::-1] for picture in PICTURES])
