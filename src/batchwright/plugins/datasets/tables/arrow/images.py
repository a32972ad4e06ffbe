"""A typed column of images: their bytes, the files that it names, or some of each."""

import os
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path, existing
from batchwright.plugins.datasets.tables.arrow import fields
from batchwright.plugins.datasets.tables.arrow.pillow import in_mode
from batchwright.plugins.datasets.tables.source import TableSource

_IN_ARCHIVE = re.compile(r"(?:zip|tar)://(.*)::(.*)")  # As Hugging Face names a member.


class BytesColumn(NamedTuple):
    """A column of bytes, or of Hugging Face images, which have bytes or else a path."""

    encoded: bw.Encoded
    paths: pa.ChunkedArray | None
    has_bytes: NDArray[np.bool_]


def path_and_image(
    source: TableSource, name: str, column: Any, root: str | None, mode: str | None
) -> dict[str, Any]:
    if isinstance(column, pa.ChunkedArray) and fields.is_text(column.type):
        return {"path": paths(source, name, column, root)}
    if not isinstance(column, BytesColumn):
        raise bw.DataError(
            f"{source.parts[0]}: the column {name!r} holds neither paths nor images. Set "
            "`image_column` to another, or to false."
        )
    held = bytes_or_paths(source, name, column, root)
    path = held if isinstance(held, bw.Texts) else _row_names(source, name, column.paths)
    image = in_mode(held, mode)
    return {"path": path} if image is path else {"path": path, "image": image}


def bytes_or_paths(source: TableSource, name: str, column: BytesColumn, root: str | None) -> Any:
    if column.paths is None or column.has_bytes.all():
        return column.encoded
    rows = np.flatnonzero(~column.has_bytes & column.paths.is_valid().to_numpy())
    if not len(rows):
        return column.encoded
    files = paths(source, name, fields.take(column.paths, rows), root, rows)
    if len(rows) == len(column.has_bytes):
        return files
    order = np.arange(len(column.has_bytes))
    order[rows] = len(order) + np.arange(len(rows))
    return bw.Encoded.join([column.encoded, bw.storage.EncodedFiles(files)]).take(order)


def paths(
    source: TableSource, name: str, column: pa.ChunkedArray, root: str | None, rows: Any = None
) -> bw.Texts:
    """The files that a column names, all of which exist. `rows` says which rows it has."""
    rows = np.arange(len(column)) if rows is None else rows
    if column.null_count:
        place = source.place(rows[pc.index(column.is_null(), True).as_py()])
        raise bw.DataError(f"{place}: this row has no {name!r}. Fill it in, or remove the row.")
    home = bw.shared_folder(source.parts) if source.has_files else f"{os.getcwd()}/"
    prefix = f"{root}/" if root else home
    builder, cuts = bw.TextsBuilder(), rows.searchsorted(source.edges).tolist()
    for part, start, stop in zip(source.parts, cuts, cuts[1:], strict=False):
        folder = "" if root or not source.has_files else part[len(prefix) :].rpartition("/")[0]
        for chunk in column[start:stop].chunks:
            builder.extend([_path(text, folder) for text in chunk.to_pylist()])
    option = "`root`" if source.has_files else "`dataset: {type: table, root: ...}` in the spec"
    remedy = f"Correct the row, or set {option}; or `image_column`, if {name!r} names no files."
    return existing(builder.build(prefix), lambda at: source.place(rows[at]), remedy)


def _path(text: str, folder: str) -> str:
    if "::" in text and (member := _IN_ARCHIVE.fullmatch(text)):
        text = f"{member[2]}/{member[1]}"
    return bw.storage.join(folder, clean_path(text)) if folder else clean_path(text)


def _row_names(source: TableSource, name: str, stored: pa.ChunkedArray | None) -> bw.Texts:
    """Such as `train.parquet#17`, with `:cat.jpg` after it if the image has a name of its own."""
    prefix, text = bw.shared_folder(source.parts), pa.large_string()
    wholes, numbers = source.identities(name)
    names, joint = [], pa.scalar("", text)
    for whole, start, stop in zip(wholes, source.edges, source.edges[1:], strict=False):
        pieces = [
            pa.scalar(f"{whole[len(prefix) :]}#", text),
            pa.chunked_array([numbers[start:stop]]).cast(text),
        ]
        if stored is not None and (own := stored[start:stop].cast(text)).null_count < len(own):
            letters = fields.to_texts(own).data
            if ord("/") in letters or ord("\\") in letters:
                own = pc.replace_substring_regex(own, r"^.*[/\\]", "")
            pieces.append(pc.binary_join_element_wise(joint, own, pa.scalar(":", text)))
        names += pc.binary_join_element_wise(*pieces, joint, null_handling="replace").chunks
    return fields.to_texts(pa.chunked_array(names), prefix)
