"""What Parquet, JSON Lines and tables in memory have in common: columns with Arrow types."""

from abc import abstractmethod
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow import fields, images, labels
from batchwright.plugins.datasets.tables.arrow.images import BytesColumn
from batchwright.plugins.datasets.tables.arrow.pillow import in_mode
from batchwright.plugins.datasets.tables.arrow.schemas import (
    class_names,
    holds_bytes,
    image_mode,
    may_be_images,
    member_class_names,
)
from batchwright.plugins.datasets.tables.source import (
    PATH_NAMES,
    StoredLabels,
    TableSource,
)
from batchwright.storage.lines import LABEL_COLUMNS

_BYTES_NAMES = ("image", "img", "image_bytes", "jpg", "jpeg", "png", "webp", "bytes", "content")


class ArrowSource(TableSource):
    def __init__(self, parts: Sequence[str], schema: pa.Schema) -> None:
        bw.require_distinct(schema.names, f"{parts[0]}: two columns have the name")
        self.parts, self.schema, self.headings = parts, schema, schema.names

    @abstractmethod
    def read(self, names: list[str], late: list[str], label: list[str]) -> dict[str, Any]:
        """Each column as a `pa.ChunkedArray`, or as a list if Arrow cannot hold it.

        Those in `late` are each a `BytesColumn`, whose values are read when a batch needs them.
        """

    def count_rows(self, sizes: Sequence[int]) -> None:
        self.edges = np.cumsum([0, *sizes])
        self.numbers = np.arange(self.edges[-1]) - self.edges[:-1].repeat(sizes)

    def has_bytes(self, at: int) -> bool:
        return holds_bytes(self.schema.field(at).type)

    def usual_image(self) -> int | None:
        types = self.schema.types
        with_bytes = [at for at, it in enumerate(self.headings) if may_be_images(self.schema, it)]
        structs = [at for at in with_bytes if pa.types.is_struct(types[at])]
        texts = [at for at, kind in enumerate(types) if fields.is_text(kind)]
        fixed = [at for at, kind in enumerate(types) if fields.is_fixed_bytes(kind)]
        found = self.find(_BYTES_NAMES, with_bytes + fixed)
        if found is None:
            found = self.find([*PATH_NAMES, "image_file_name"], texts + structs)
        return self._only(structs or with_bytes, "images", "image") if found is None else found

    def usual_label(self, image: int | None) -> int | None:
        found = self.find(
            LABEL_COLUMNS, [at for at in range(len(self.schema)) if not self.has_bytes(at)]
        )
        if found is not None:
            return found
        typed = [at for at, name in enumerate(self.headings) if class_names(self.schema, name)]
        return self._only(typed, "labels", "label")

    def object_classes(self, columns: Iterable[int]) -> list[str] | None:
        found = [it for at in columns for it in member_class_names(self.schema, self.headings[at])]
        return found[0] if len(found) == 1 else None

    def _only(self, columns: list[int], what: str, role: str) -> int | None:
        if len(columns) > 1:
            raise self.unclear(columns, what, f"{role}_column")
        return columns[0] if columns else None

    def fields(self, keep: list[str] | None, used: Container[int | None]) -> dict[str, int]:
        if keep is None:
            kept = [at for at, it in enumerate(self.schema) if at not in used and _is_kept(it)]
        else:
            kept = [self.require(name, "keep") for name in keep]
        return {self.headings[at]: at for at in kept}

    def load(self, image: int | None, labels: list[int], others: Iterable[int]) -> None:
        chosen = [at for at in dict.fromkeys([image, *labels, *others]) if at is not None]
        late = [at for at in chosen if self.has_bytes(at) and at not in labels]
        if image is not None and fields.is_fixed_bytes(self.schema.field(image).type):
            late.append(image)
        read = self.read(*([self.headings[at] for at in it] for it in (chosen, late, labels)))
        self._columns = {at: read[self.headings[at]] for at in chosen}

    def images(self, at: int, root: str | None) -> dict[str, Any]:
        name, column = self.headings[at], self._columns[at]
        return images.path_and_image(self, name, column, root, image_mode(self.schema, name))

    def labels(self, at: int, are_lists: bool) -> StoredLabels:
        return labels.stored_labels(
            self, self.schema, self.headings[at], self._columns[at], are_lists
        )

    def targets(self, at: int) -> NDArray[np.float32]:
        return labels.targets(self, self.headings[at], self._columns[at])

    def field(self, at: int, root: str | None) -> Any:
        name, column = self.headings[at], self._columns[at]
        if isinstance(column, BytesColumn):
            held = images.bytes_or_paths(self, name, column, root)
            return in_mode(held, image_mode(self.schema, name))
        if isinstance(column, list):
            return column
        if name.endswith("_file_name") and fields.is_text(column.type) and not column.null_count:
            return images.paths(self, name, column, root)
        return fields.to_field(column)

    def close(self) -> None:
        self._columns.clear()
        pa.default_memory_pool().release_unused()  # It would hold more than the table takes.


def _is_kept(field: pa.Field) -> bool:
    """Not a nameless pandas index, nor bytes in lists, which could only be read at once."""
    has_inner_bytes = any(map(fields.is_bytes, fields.leaves(field.type)))
    is_index = field.name.startswith("__index_level_")
    return not is_index and (holds_bytes(field.type) or not has_inner_bytes)
