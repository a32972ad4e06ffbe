"""Find the pictures in samples, and lay them out with their captions."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from batchwright.data.batches import describe, to_samples
from batchwright.errors import DataError
from batchwright.followers.group import Followers
from batchwright.followers.pictures import Mask, Paired
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.planning.probe import Finding
from batchwright.pipelines.preview.marks import drawn_fields, fitted, marked
from batchwright.pipelines.sampling.order import Job
from batchwright.specs.following import followers_of
from batchwright.specs.stages import Stage

_MOST_IMAGES, _COLUMNS = 32, 8
_SIDE, _STAGE_SIDE, _MARKED_SIDE = 128, 168, 262
_MOST_WAYS, _MOST_SHOTS = 8, 10
_ROLES = {"xs": "support", "xq": "query"}
_GAP, _LINE = 6, 18
_FONT = ImageFont.load_default(13)


class Pictured(Protocol):
    """What a picture needs of a pipeline."""

    stages: tuple[Stage, ...]
    classes: list[str] | None
    findings: list[Finding]

    @property
    def plan(self) -> Plan: ...
    def batch(self, step: int, epoch: int) -> Any: ...
    def job(self, step: int, epoch: int) -> Job: ...


class _Tile(NamedTuple):
    image: Image.Image
    caption: Sequence[str]


def picture(pipeline: Pictured, step: int = 0, epoch: int = 0) -> Image.Image:
    """One step's images as the model gets them, but with normalisation undone."""
    stages, followers = _applied(pipeline)
    samples = _samples(pipeline, step, epoch, bool(drawn_fields(followers)))
    if isinstance(samples[0], Mapping) and "xs" in samples[0]:
        return _episode_sheet(samples, pipeline.stages)
    side = _MARKED_SIDE if drawn_fields(followers) else _SIDE
    tiles = [
        _Tile(image, [_label_of(sample, pipeline.classes), note])
        for sample in samples[:_MOST_IMAGES]
        for _, note, image, _ in _pictures(sample, stages, followers, pipeline.classes, side)
    ]
    if not tiles:
        raise DataError("the samples hold no image to show. Add load_images.")
    each = len(tiles) // min(len(samples), _MOST_IMAGES)
    shown = min(max(_MOST_IMAGES // (1 if side == _SIDE else 2) // each, 2), len(samples))
    if each == 1:
        tiles = [tile._replace(caption=tile.caption[:1]) for tile in tiles]
    title = f"epoch {epoch}, step {step}: {shown} of {len(samples)} samples"
    return _grid(tiles[: shown * each], title, side, each)


def stage_by_stage(pipeline: Pictured) -> Image.Image:
    """The first sample after each stage that leaves an image."""
    tiles, stages, drawn = [], [], drawn_fields(_applied(pipeline)[1])
    for finding in pipeline.findings:
        stages += [finding.op.stage] if isinstance(finding.op, Apply) else []
        found = _pictures(finding.sample, stages, _followers(stages), pipeline.classes, _STAGE_SIDE)
        found = [it for it in found if it[0] not in drawn]  # Boxes as they are stored.
        for _, note, image, pixels in [it for it in found if it[0] in finding.changed] or found[:1]:
            name = f"{finding.op.name}: {note}" if len(found) > 1 else finding.op.name
            tiles.append(_Tile(image, [name, describe(pixels)]))
    if not tiles:
        raise DataError("no stage gives an image to show. Add load_images.")
    return _grid(tiles, "one sample after each stage", _STAGE_SIDE)


def notebook_picture(pipeline: Pictured) -> bytes | None:
    try:
        sheet = picture(pipeline)
    except DataError:  # The notebook then shows the text form.
        return None
    sheet.save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def _samples(pipeline: Pictured, step: int, epoch: int, has_marks: bool) -> list[Any]:
    """From the batch, which may be mixed. A collate may give boxes any form, so not with those."""
    batch = pipeline.batch(step, epoch)
    if isinstance(batch, Mapping) and getattr(batch.get("image"), "ndim", 0) == 4 and not has_marks:
        count = len(batch["image"])
        columns = {
            field: it for field, it in batch.items() if hasattr(it, "__len__") and len(it) == count
        }
        return [{field: column[at] for field, column in columns.items()} for at in range(count)]
    job = pipeline.job(step, epoch)
    chunk = pipeline.plan.prepare(job)[-1]
    assert isinstance(chunk, Chunk)  # `batch` has raised any failure.
    return to_samples(chunk.data)[: job.steps[0][1]]


def _applied(pipeline: Pictured) -> tuple[list[Stage], Followers]:
    stages = [it.op.stage for it in pipeline.findings if isinstance(it.op, Apply)]
    return stages, _followers([*stages, pipeline.plan.collate.stage])


def _followers(stages: Sequence[Stage]) -> Followers:
    """Under every name that they have had so far."""
    return Followers({name: it for stage in stages for name, it in followers_of(stage).items()})


def _pictures(
    sample: Any, stages: Sequence[Stage], followers: Followers, classes: list[str] | None, side: int
) -> list[tuple[str, str, Image.Image, Any]]:
    """The field, a caption, the picture and the pixels of each image, view, pair and mask."""
    if not isinstance(sample, Mapping):
        sample = dict(enumerate(sample if isinstance(sample, tuple | list) else [sample]))
    drawn = [name for name in drawn_fields(followers) if name in sample]
    fields = sorted((it for it in sample if it not in drawn), key=lambda it: it != "image")
    found = [(str(it), *each) for it in fields for each in _unstacked(sample[it], str(it))]
    images = [field for field, _, _ in found if field not in followers]
    pictures = []
    for field, note, pixels in found:
        kind = followers.get(field)
        own = [it for it in stages if it.field == field] if isinstance(kind, Paired) else stages
        image = _picture_of(pixels, field, own, isinstance(kind, Mask))
        values = {name: sample[name] for name in drawn if _image_of(name, images) == field}
        for at in note.removeprefix(field).split():  # One of a view's several copies.
            values = {name: value[int(at)] for name, value in values.items()}
        image = marked(image, values, followers, classes, side) if values else image
        pictures.append((field, note, image, pixels))
    return pictures


def _image_of(follower: str, images: list[str]) -> str | None:
    """`views` puts a view's name in front of those of its followers."""
    views = (it for it in images if follower.startswith(f"{it}_"))
    return max(views, key=len, default=next(iter(images), None))


def _unstacked(value: Any, note: str) -> Iterator[tuple[str, Any]]:
    """The images in a value, which may hold several along its leading axes."""
    kind = str(getattr(value, "dtype", "")).removeprefix("torch.")
    is_numbers = kind.startswith(("int", "uint", "float", "bfloat", "bool"))
    axes = value.ndim if is_numbers and 0 not in value.shape else 0
    are_masks = (
        axes == 3 and not kind.startswith(("uint", "float", "bfloat")) and value.shape[2] > 1
    )
    if isinstance(value, tuple) or axes > 3 or are_masks:
        for at, part in enumerate(value):
            yield from _unstacked(part, f"{note} {at}")
    elif axes > 1:
        yield note, value


def _normalisations(stages: Sequence[Stage], field: str) -> list[tuple[Any, Any]]:
    """Those on the way to a field. Of nested lists, take the one named for it, or the first."""
    found = []
    for stage in stages:
        if stage.nested:
            named = (inner for inner in stage.nested if _ROLES.get(field, field) in inner.path)
            found += _normalisations(next(named, stage.nested[0]).stages, field)
        elif stage.traits.normalizes:
            found.append(stage.traits.normalizes)
    return found


def _picture_of(
    found: Any, field: str, stages: Sequence[Stage], is_mask: bool = False
) -> Image.Image:
    image = torch.as_tensor(found).cpu()
    is_deep = image.dtype == torch.uint16 or (
        image.is_floating_point() and image.ndim == 3 and image.shape[2] < min(image.shape[:2])
    )
    if is_deep and not is_mask:  # Before to_tensor, with its channels last and levels of its own.
        levels = image.float().nan_to_num(0, 0, 0)
        image = (levels - levels.min()) * 255 / (levels.max() - levels.min()).clamp(min=1e-12)
    elif image.is_floating_point():
        image = image.float() if image.ndim == 3 else image.float()[None]
        for pair in reversed(_normalisations(stages, field)):
            mean, std = (torch.tensor(it).view(-1, 1, 1) for it in pair)
            image = image * std + mean if len(mean) in (1, len(image)) else image
        image = (image * 255).round().permute(1, 2, 0)
    elif is_mask or image.dtype != torch.uint8:  # A colour for each class.
        image = (
            image.long().reshape(*image.shape[:2], -1)[..., :1] * torch.tensor([97, 57, 163]) % 256
        )
    elif image.ndim == 3 and len(image) <= 4 < image.shape[2]:  # As torchvision's ToImage gives.
        image = image.permute(1, 2, 0)
    pixels = np.atleast_3d(image.clamp(0, 255).byte().numpy())
    visible = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return Image.fromarray(visible).convert("RGB")


def _label_of(sample: Any, classes: list[str] | None) -> str:
    if not isinstance(sample, Mapping):
        return ""
    if "label" not in sample:
        return str(sample.get("path", "")).rpartition("/")[2]
    label = np.asarray(
        sample["label"].cpu() if isinstance(sample["label"], torch.Tensor) else sample["label"]
    )
    if classes and label.shape == (len(classes),):
        # Smoothing gives every class the same small share of a total of 1.
        is_smoothed = np.isclose(label.sum(), 1, atol=0.01) and label.min() * len(label) < 0.5
        floor = label.min() * 1.01 if is_smoothed else 0
        order = np.argsort(-label, kind="stable")
        return " + ".join(classes[at] for at in order if label[at] > floor)
    is_class = (
        classes and label.ndim == 0 and label.dtype.kind in "iu" and 0 <= label < len(classes)
    )
    return classes[int(label)] if classes and is_class else str(label)


def _grid(tiles: Sequence[_Tile], title: str, side: int, each: int = 1) -> Image.Image:
    """A row holds whole samples, of `each` tiles."""
    most = _COLUMNS // 2 if side == _MARKED_SIDE else _COLUMNS
    columns = min(len(tiles), max(most // each, 1) * each)
    height = side + _LINE * len(tiles[0].caption) + _GAP
    rows, top = -(-len(tiles) // columns), _LINE + 2 * _GAP
    width = max(columns * (side + _GAP), int(_FONT.getlength(title)) + _GAP) + _GAP
    sheet = Image.new("RGB", (width, top + rows * height), "white")
    _write(sheet, title, _GAP, _GAP, width)
    for at, (image, caption) in enumerate(tiles):
        x, y = _GAP + at % columns * (side + _GAP), top + at // columns * height
        _paste(sheet, image, x, y, side)
        for line, text in enumerate(caption):
            _write(sheet, text, x, y + side + 2 + line * _LINE, side)
    return sheet


def _episode_sheet(classes: list[Any], stages: Sequence[Stage]) -> Image.Image:
    shown, side = (
        classes[:_MOST_WAYS],
        56 if max(np.shape(classes[0]["xs"][0]), default=0) <= 56 else 84,
    )
    pitch, top = side + 2, 2 * _LINE + 2 * _GAP
    parts = {field: role for field, role in _ROLES.items() if field in shown[0]}
    counts = {field: [len(sample[field]) for sample in classes] for field in parts}
    names = [f"{way}  {sample.get('class', '')}" for way, sample in enumerate(shown)]
    if any(min(each) < max(each) for each in counts.values()):
        tallies = ("+".join(map(str, each)) for each in zip(*counts.values(), strict=True))
        names = [
            name.replace("  ", f"  ({tally})  ", 1)
            for name, tally in zip(names, tallies, strict=False)
        ]
    margin = min(max(int(_FONT.getlength(name)) for name in names), 280) + 3 * _GAP
    widths = {
        field: max(min(max(each[:_MOST_WAYS]), _MOST_SHOTS), 2) * pitch + 3 * _GAP
        for field, each in counts.items()
    }
    sheet = Image.new(
        "RGB", (margin + sum(widths.values()) - 2 * _GAP, top + len(shown) * pitch + _GAP), "white"
    )
    _write(sheet, f"{len(shown)} of the episode's {len(classes)} classes", _GAP, _GAP, sheet.width)
    for way, name in enumerate(names):
        _write(sheet, name, _GAP, top + way * pitch + side // 2 - 8, margin - 2 * _GAP)
    x = margin
    for field, title in parts.items():
        span = " to ".join(map(str, sorted({min(counts[field]), max(counts[field])})))
        _write(sheet, f"{title} ({span})", x, top - _LINE, widths[field])
        for way, sample in enumerate(shown):
            for shot, example in enumerate(sample[field][:_MOST_SHOTS]):
                _, image = next(_unstacked(example, field), (None, None))  # Its first view.
                if image is None:
                    raise DataError("the examples of this episode are not images.")
                _paste(
                    sheet,
                    _picture_of(image, field, stages),
                    x + shot * pitch,
                    top + way * pitch,
                    side,
                )
        x += widths[field]
    return sheet


def _paste(sheet: Image.Image, image: Image.Image, x: int, y: int, side: int) -> None:
    image = fitted(image, side)
    sheet.paste(image, (x + (side - image.width) // 2, y + (side - image.height) // 2))


def _write(sheet: Image.Image, text: str, x: int, y: int, room: int) -> None:
    text = "".join(character if character.isprintable() else " " for character in text[:200])
    while _FONT.getlength(text) > room and len(text) > 4:
        text = text[:-4] + "..."
    ImageDraw.Draw(sheet).text((x, y), text, fill="#222222", font=_FONT)
