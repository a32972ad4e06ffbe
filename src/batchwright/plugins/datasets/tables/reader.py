"""The table reader: from any source's columns to samples with an image, a label and the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.tables.source import TableSource

Target = Literal["class", "multi_label", "number"]


def read_table(
    open_source: Callable[[], TableSource],
    root: str | None,
    image_column: Any = None,
    label_column: Any = None,
    target: Target = "class",
    classes: list[str] | None = None,
    keep: list[str] | None = None,
) -> bw.Table:
    source = open_source()
    image = _image_column(source, image_column)
    labels = _label_columns(source, label_column, image)
    fields = source.fields(keep, {image, *labels})
    source.load(image, labels, fields.values())
    if not source.edges[-1]:
        raise bw.DataError(f"{source.parts[0]} has no rows. Check the data.")

    columns = {} if image is None else source.images(image, root)
    names = None if labels else source.object_classes(fields.values())
    if labels and isinstance(label_column, list):
        columns["label"] = np.column_stack([source.targets(at) for at in labels])
    elif labels and target == "number":
        columns["label"] = source.targets(labels[0])
    elif labels:
        columns["label"], names = _classes(source, labels[0], target == "multi_label", classes)
    # A column must not take the place of a field that the pipeline fills.
    taken = {"label", bw.EXAMPLES, *(() if image is None else ("path", "image"))}
    others = {at: source.field(at, root) for at in fields.values()}
    for name, at in fields.items():
        columns[f"{name}_column" if name in taken else name] = others[at]
    if not columns:
        raise bw.DataError(f"no column of {source.parts[0]} is used. Name some in `keep`.")
    source.close()
    return bw.Table(columns, names, find_column=partial(_find, open_source, root, others))


def _find(
    open_source: Callable[[], TableSource], root: str | None, delivered: dict[int, Any], name: str
) -> Any:
    """A column by its heading. One that no batch holds is read only now."""
    source = open_source()
    if (at := source.find([name])) is None:
        advice = bw.suggest(name, [*filter(None, source.headings), "path", "label"])
        raise bw.DataError(f"the dataset has no field {name!r}. {advice}")
    if at in delivered:
        return delivered[at]
    source.load(None, [], [at])
    return source.field(at, root)


def _image_column(source: TableSource, chosen: Any) -> int | None:
    if chosen is None:
        return source.usual_image()
    return None if chosen is False else source.require(chosen, source.image_option)


def _label_columns(source: TableSource, chosen: Any, image: int | None) -> list[int]:
    if chosen is None:
        return [] if (usual := source.usual_label(image)) is None else [usual]
    named = chosen if isinstance(chosen, list) else [] if chosen is False else [chosen]
    return [source.require(name, "label_column") for name in named]


def _classes(
    source: TableSource, at: int, are_lists: bool, classes: list[str] | None
) -> tuple[NDArray[Any], list[str] | None]:
    """Each row's class, or a 0/1 vector of its classes, and their names."""
    values, codes, rows, stored, are_numbered = source.labels(at, are_lists)

    def place_of(code: int) -> str:
        first = int(np.argmax(codes == code))
        return source.place(first if rows is None else rows[first])

    if are_numbered and classes is None:  # Stored names may recur, as ImageNet's crane does.
        numbers, names = bw.number_labels(np.array(values, np.int64), stored)
    else:
        if are_numbered:
            values = np.array([*(stored or ()), str(bw.UNLABELLED)], object)[values].tolist()
        (builder := bw.LabelsBuilder()).extend(values)
        numbers, names = builder.build(place_of, stored if classes is None else classes)
    labels = numbers[codes]
    if rows is None:
        return labels, names
    shape = int(source.edges[-1]), len(names or ())
    bw.require_memory(
        4 * shape[0] * shape[1],
        f"the labels of {shape[0]:,} rows in {shape[1]:,} classes",
        "Check `label_column`, and the `label_separator` of a `csv`.",
    )
    vectors = np.zeros(shape, np.float32)
    vectors[rows[labels != bw.UNLABELLED], labels[labels != bw.UNLABELLED]] = 1
    return vectors, names
