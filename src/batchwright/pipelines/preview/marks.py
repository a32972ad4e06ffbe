"""Draw a sample's boxes, key points and instance masks on its picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from batchwright.followers.coordinates import Boxes, Keypoints
from batchwright.followers.group import Followers
from batchwright.followers.pictures import Mask

_FONT = ImageFont.load_default(11)
_GOLDEN_ANGLE = 137.5  # Hues this far apart differ well among any few neighbours.
_MOST_NAMES, _ABOVE = 24, 12
_SIDES = ("#00e5ff", "#ff9100")


def drawn_fields(followers: Followers) -> list[str]:
    """Those that are no pictures of their own."""
    return [
        name
        for name in followers.fields
        if name not in followers
        or followers[name].per_object
        or isinstance(followers[name], Keypoints)
    ]


def fitted(image: Image.Image, side: int) -> Image.Image:
    factor = side / max(image.size)
    size = max(round(image.width * factor), 1), max(round(image.height * factor), 1)
    return image.resize(size, Image.Resampling.NEAREST if factor > 1 else Image.Resampling.LANCZOS)


def marked(
    image: Image.Image,
    values: Mapping[str, Any],
    followers: Followers,
    classes: Sequence[str] | None,
    side: int,
) -> Image.Image:
    """An object's box and mask have one colour, and so have the points of one side."""
    shown, values = fitted(image, side), {name: _on_host(it) for name, it in values.items()}
    draw, scale = ImageDraw.Draw(shown), np.divide(shown.size, image.size)
    for name in followers.of_kind(Mask).keys() & values.keys():
        for at, plane in enumerate(values[name]):
            cover = Image.fromarray((plane != 0) * np.uint8(120))
            shown.paste(_colour(at), mask=cover.resize(shown.size, Image.Resampling.NEAREST))
    for name, boxes in followers.of_kind(Boxes).items():
        corners = np.reshape(values.get(name, ()), (-1, 4)) * np.tile(scale, 2)
        for at, box in enumerate(corners.tolist()):
            draw.rectangle(box, outline=_colour(at))
        labels = next(
            (values[it] for it in boxes.with_ if it in values and it not in followers), ()
        )
        for at, (box, label) in enumerate(zip(corners[:_MOST_NAMES], labels, strict=False)):
            place, text = (box[0] + 1, max(box[1] - _ABOVE, 0)), _name_of(label, classes)
            draw.rectangle(draw.textbbox(place, text, _FONT), _colour(at))
            draw.text(place, text, "black", _FONT)
    for name, points in followers.of_kind(Keypoints).items():
        colours = {at: it for pair in points.flip for at, it in zip(pair, _SIDES, strict=True)}
        rows = np.asarray(values.get(name, np.zeros((0, 3))))
        for index in np.argwhere(rows[..., 2] > 0).tolist():
            centre = (rows[tuple(index)][:2] * scale).tolist()
            draw.circle(centre, 2.5, colours.get(index[-1], "white"), "black")
    return shown


def _on_host(value: Any) -> Any:
    return value.cpu().numpy() if hasattr(value, "cpu") else value


def _colour(number: int) -> Any:
    return ImageColor.getrgb(f"hsl({number * _GOLDEN_ANGLE % 360}, 100%, 65%)")


def _name_of(label: Any, classes: Sequence[str] | None) -> str:
    is_class = classes and isinstance(label, int | np.integer) and 0 <= label < len(classes)
    return " ".join(str(classes[label] if classes and is_class else label).split())[:24]
