"""Choose the stages from a look at a few samples, and from the recipe that was asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from batchwright import plugins
from batchwright.data.batches import to_samples
from batchwright.errors import DataError, SpecError, some_of
from batchwright.pipelines.sampling.index import Index
from batchwright.specs.recognition import Guess, Hints

StageSpec = str | dict[str, Any]

_SAMPLES_SEEN, _SMALL_SIDE, _USUAL_SIZE = 16, 64, 224
_MASKS_SEEN, _MOST_COLOURS = 200, 64
_CONVERT = "Convert them, or pass --label folders if their folder is a class of images."
_NORMALIZE = {"type": "normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@dataclass
class ChosenStages:
    load: list[StageSpec]
    evaluation: list[StageSpec] = field(default_factory=list)
    training: list[StageSpec] = field(default_factory=list)
    masks: dict[str, Any] = field(default_factory=dict)
    load_masks: list[StageSpec] = field(default_factory=list)
    training_keys: dict[str, Any] = field(default_factory=dict)
    """The sampler and the collate, where a recipe has its own."""
    notes: list[str] = field(default_factory=list)


def choose_stages(index: Index, guess: Guess, hints: Hints) -> ChosenStages:
    recipe = hints.recipe
    if (own := guess.keys.get("transforms")) is not None:
        training = own if recipe == "none" else guess.training_keys.get("transforms", own)
        stages = ChosenStages([], own, training)
        return stages if recipe in guess.recipes else _unless_augmented(stages, recipe)
    samples = _spread(index, _SAMPLES_SEEN)
    first, load = samples[0], list[StageSpec]()
    if str(first.get("path")).endswith(".npy"):
        return _unless_augmented(ChosenStages(["load_arrays"]), recipe)
    if getattr(first.get("image"), "dtype", None) == np.uint8:
        images = [np.atleast_3d(sample["image"]) for sample in samples]
        is_grey = images[0].shape[2] != 3
    elif "path" in first:
        try:
            images = list(_decoded(samples))
        except DataError as error:
            if "`mode: raw`" not in str(error):  # Its advice for deep levels and many bands.
                raise
            stages = _unless_augmented(_as_stored(samples, recipe, hints.size), recipe)
            return _with_masks(stages, index, guess, recipe)
        is_grey = recipe in ("basic", "none") and all((it == it[..., :1]).all() for it in images)
        load = [{"type": "load_images", "mode": "L"} if is_grey else "load_images"]
    else:
        note = f"No field is an `image` of uint8, so a batch has {some_of(list(first))} as stored."
        return _unless_augmented(ChosenStages([], notes=[note]), recipe)
    stages = _for_images(images, load, [] if is_grey else [_NORMALIZE], recipe, hints.size)
    return _with_masks(stages, index, guess, recipe)


def _as_stored(samples: list[Any], recipe: str, size: int | None) -> ChosenStages:
    images = list(_decoded(samples, mode="raw"))
    stages = _for_images(images, [{"type": "load_images", "mode": "raw"}], [], recipe, size)
    levels = np.concatenate([it.ravel() for it in images])
    stages.notes.append(
        f"The images stay {levels.dtype}. Those seen run from {np.nanmin(levels):g} to "
        f"{np.nanmax(levels):g}: give to_tensor the `range` that is to become 0 to 1."
    )
    return stages


def _with_masks(stages: ChosenStages, index: Index, guess: Guess, recipe: str) -> ChosenStages:
    for name in (name for name, kind in guess.fields.items() if kind == "mask"):
        _add_mask(_unless_augmented(stages, recipe), _spread(index, _MASKS_SEEN), name, recipe)
    return stages


def _spread(index: Index, count: int) -> list[Any]:
    rows = index.rows_of(np.unique(np.linspace(0, len(index) - 1, count).astype(int)))
    return to_samples(index.table.take(rows)) if index.table else [index.dataset[it] for it in rows]


def _decoded(samples: list[Any], **options: Any) -> Iterator[Any]:
    """Those that can be read. `check --deep` is there to find the others."""
    errors = []
    for sample in samples:
        try:
            yield plugins.load_images(sample, **options)[options.get("field", "image")]
        except DataError as error:
            errors.append(error)
    if len(errors) == len(samples):
        raise errors[0]


def _unless_augmented(stages: ChosenStages, recipe: str) -> ChosenStages:
    if recipe not in ("basic", "none"):
        raise SpecError(f"--recipe {recipe} does not suit this kind of data. Omit it.")
    return stages


def _for_images(
    images: list[Any],
    load: list[StageSpec],
    normalize: list[StageSpec],
    recipe: str,
    size: int | None,
) -> ChosenStages:
    side = int(np.median([min(image.shape[:2]) for image in images]))
    finish: list[StageSpec] = ["to_tensor", *normalize]
    notes = ["Colours are normalised by ImageNet's statistics, as pretrained models expect."] * len(
        normalize
    )
    plain: list[StageSpec]
    if side <= _SMALL_SIDE:
        is_uniform = (
            len({image.shape for image in images}) == 1 and not size and recipe in ("basic", "none")
        )
        shape = list(images[0].shape[:2]) if is_uniform else [size or side] * 2
        size, plain = shape[0], [{"type": "scale", "size": shape}, *finish]
        if recipe == "basic":
            recipe = "none"
            notes.append("The images are small, so they are not augmented. --recipe changes that.")
    else:
        size = size or min(side * 7 // 8, _USUAL_SIZE)
        crop = {"type": "center_crop", "size": size}
        plain = [{"type": "scale", "size": size * 8 // 7}, crop, *finish]
    training, keys = (plain, {}) if recipe == "none" else _recipe(recipe, size, finish)
    return ChosenStages(load, plain, training, training_keys=keys, notes=notes)


def _values_in(samples: list[Any], options: dict[str, Any]) -> tuple[list[int], dict[str, Any]]:
    """The numbers in some masks, and their `palette` if they are drawn in colours."""
    try:
        masks = _decoded(samples, **options)
        return sorted({it for mask in masks for it in np.unique(mask).tolist()}), {}
    except DataError as error:
        if "`palette`" not in str(error):  # Its advice for a file of colours.
            raise DataError(
                f"the masks cannot be read as class numbers: {error.__cause__ or error}. {_CONVERT}"
            ) from error
    colours = set[Any]()
    for mask in _decoded(samples, **options | {"mode": "RGB"}):
        counted = Image.fromarray(mask).getcolors(_MOST_COLOURS)
        colours |= {colour for _, colour in counted or ()}
        if not counted or len(colours) > _MOST_COLOURS:
            raise DataError(f"the masks have over {_MOST_COLOURS} colours. {_CONVERT}")
    return list(range(len(colours))), {"palette": sorted(map(list, colours))}


def _add_mask(stages: ChosenStages, samples: list[Any], name: str, recipe: str) -> None:
    options = {"field": name, "mode": "index"}
    options |= {"source": f"{name}_path"} if f"{name}_path" in samples[0] else {}
    values, palette = _values_in(samples, options)
    stages.load_masks.append({"type": "load_images", **options, **palette})
    stages.masks[name] = {"fill": 255}
    if palette:
        advice = "It is its colour's place in `palette`. `check --deep` finds any rarer colour."
    elif values == [0, 255]:
        stages.load_masks.append({"type": "map_label", "field": name, "mapping": {0: 0, 255: 1}})
        advice = "The masks seen hold only 0 and 255, which become 0 and 1."
    elif {1, 128, 254} <= {*values}:
        stages.masks[name] = {"fill": 0}
        advice = f"The masks seen have soft edges, with every grey, so train on `{name} > 127`."
    else:
        advice = f"Those seen are {some_of(values, 24)}."
        advice += " Give the loss ignore_index=255, which is no class." * (255 in values)
    stages.notes.append(f"batch[{name!r}] has a number for each pixel. {advice}")
    first = stages.evaluation[0]
    if isinstance(first, dict) and isinstance(first["size"], int):  # A crop would go unscored.
        size = stages.evaluation[1]["size"]  # type: ignore[index]
        stages.evaluation[:2] = [{"type": "scale", "size": [size, size]}]
        if recipe == "basic":
            stages.training[0] = {"type": "random_resized_crop", "size": size, "scale": [0.25, 1]}


def _recipe(
    name: str, size: int, finish: list[StageSpec]
) -> tuple[list[StageSpec], dict[str, Any]]:
    """The training stages, and the other keys, of the specs in examples/recipes at any size."""
    crop = {"type": "random_resized_crop", "size": size}
    smooth = {"interpolation": "bicubic"}
    grey = {"type": "random_grayscale", "p": 0.2}
    if name == "basic":
        return [crop, "random_flip", *finish], {}
    if name == "trivial_augment":
        policy = {"type": name, "interpolation": "bilinear"}
        return [crop, "random_flip", policy, *finish, {"type": "random_erasing", "p": 0.1}], {}
    if name == "deit":
        policy = {"type": "rand_augment", "config": "rand-m9-mstd0.5-inc1", **smooth}
        boxes = {"scale": [0.02, 0.333333], "ratio": [0.3, 3.333333]}
        erase = {"type": "random_erasing", "p": 0.25, "value": "random", **boxes}
        return [crop | smooth, "random_flip", policy | {"fill": [124, 116, 104]}, *finish, erase], {
            "sampler": {"type": "random", "repeats": 3},
            "collate": {
                "type": "mixup_cutmix",
                "mixup": 0.8,
                "cutmix": 1.0,
                "label_smoothing": 0.1,
            },
        }

    def view(cut: StageSpec, jitter: list[float], *more: StageSpec) -> dict[str, Any]:
        amounts = dict(zip(("brightness", "contrast", "saturation", "hue"), jitter, strict=True))
        colour = {"type": "color_jitter", **amounts, "p": 0.8}
        return {"transforms": [cut, "random_flip", colour, grey, *more, *finish]}

    def blur(p: float) -> StageSpec:
        return {"type": "gaussian_blur", "p": p}

    if name not in ("simclr", "dino"):
        raise SpecError(f"--recipe {name} needs boxes, and none were found. Omit it.")
    if name == "simclr":
        views = {"views": {"count": 2} | view(crop, [0.8, 0.8, 0.8, 0.2], blur(0.5))}
    else:
        large, mild = crop | {"scale": [0.4, 1]} | smooth, [0.4, 0.4, 0.2, 0.1]
        small = large | {"size": max(size * 3 // 7, 1), "scale": [0.05, 0.4]}
        views = {
            "first": view(large, mild, "gaussian_blur"),
            "second": view(large, mild, blur(0.1), {"type": "random_solarize", "p": 0.2}),
            "local": {"count": 8} | view(small, mild, blur(0.5)),
        }
    return [{"type": "views", "views": views}], {}
