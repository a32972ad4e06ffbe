"""A set that is several times the cache's budget when decoded, kept whole by `compress`."""

from functools import partial

import caching
import inputs
import recipes
import rivals
from harness import Case, Peer, rate

from batchwright import registry

COPIES = 8
SCALE = {"type": "scale", "longest": 400, "enlarge": False}
BLOCKS, JPEG = "compress", {"type": "compress", "format": "jpeg"}


def spec_of(root, added, share, recipe=None, size=224, batch_size=64):
    spec = {"transforms": ["load_images", *caching.AUGMENT]}
    if recipe:
        spec = registry.validate(recipes.SPECS / f"{recipe}.yaml").spec.model_dump()
    load, first, *rest = spec["transforms"]
    first = first | {"size": size} if "size" in first else first
    return spec | {
        "dataset": {"type": "image_folder", "root": root},
        "transforms": [load, *added, first, *rest],
        "sampler": "random",
        "batch_size": batch_size,
        "cache": {"max_size": int(share * caching.decoded_bytes(root))},
    }


def ours(*arguments):
    pipeline = registry.build(spec_of(*arguments))
    result = rate(pipeline, pipeline.num_samples)
    if pipeline.cache_info().samples < pipeline.num_samples:
        raise SystemExit("The set did not fit its budget.")
    return result


def first_epochs(*arguments):
    """The rate at which the cache fills, with the time that `build` takes."""
    spec = spec_of(*arguments)

    def fill(_):
        with registry.build(spec) as pipeline:
            for _ in pipeline:
                pass

    return rate([None], COPIES * 250, fill, warm_epochs=1)


def _ffcv(target=None):
    settings = [partial(rivals.ffcv, "random", COPIES, 64, 2, it, 400) for it in (False, True)]
    return Peer("FFCV, 400-pixel JPEGs", settings, "ffcv", target)


def targets():
    root = inputs.photos(COPIES)
    squares = [partial(rivals.turboloader, COPIES, side) for side in (256, 400)]
    turbo = Peer("TurboLoader, raw file", squares, "turboloader", 2)
    sixth, twelfth = (root, [SCALE, BLOCKS], 1 / 6), (root, [SCALE, JPEG], 1 / 12)
    raw = Peer("the same without these stages", [partial(first_epochs, root, [], 2)])
    return [
        Case("a sixth, `compress`", "images/s", partial(ours, *sixth), [_ffcv(4), turbo]),
        Case("a twelfth, `format: jpeg`", "images/s", partial(ours, *twelfth), [_ffcv(1.8)]),
        Case(
            "DeiT at a sixth",
            "images/s",
            partial(ours, *sixth, "deit"),
            [recipes._timm(inputs.photos(recipes.COPIES), 10)],
        ),
        Case("first epoch, `compress`", "images/s", partial(first_epochs, *sixth), [raw]),
        Case("first epoch, `format: jpeg`", "images/s", partial(first_epochs, *twelfth), [raw]),
    ]


def variety():
    """What `compress` costs in other jobs, against a budget that holds the raw pixels."""
    photos = inputs.photos(recipes.COPIES)
    rows = {
        "crops of 96": (photos, None, 96),
        "crops of 384": (photos, None, 384),
        "batches of 8": (photos, None, 224, 8),
        "64-pixel images": (inputs.resized(10_000, 10, 64, 64, "jpg"), None, 64, 256),
        "1920 x 1080 to 512": (inputs.resized(200, 10, 1920, 1080, "jpg"), None, 512, 16),
        "SimCLR": (photos, "simclr"),
        "DINO": (photos, "dino"),
    }
    return [
        Case(
            f"`compress`, {name}",
            "images/s",
            partial(ours, root, [BLOCKS], 1 / 4, *options),
            [Peer("raw, in four times the memory", [partial(ours, root, [], 1.1, *options)])],
        )
        for name, (root, *options) in rows.items()
    ]
