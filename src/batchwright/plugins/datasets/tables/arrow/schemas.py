"""What a schema says of a column, in its type and in the notes that other libraries leave."""

import json
from typing import Any

import pyarrow as pa

from batchwright.plugins.datasets.tables.arrow.fields import is_bytes, is_list


def holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return {it.name for it in kind} - {"path"} == {"bytes"}
    return is_bytes(kind.value_type if pa.types.is_dictionary(kind) else kind)


def class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """The names that Hugging Face has stored for a column of class labels, or lists of them."""
    kind = schema.field(column).type
    feature = _feature(schema, column)
    if is_list(kind) and feature:
        feature, kind = (
            feature[0] if isinstance(feature, list) else feature.get("feature"),
            kind.value_type,
        )
    is_labels = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return list(map(str, feature["names"])) if is_labels and pa.types.is_integer(kind) else None


def member_class_names(schema: pa.Schema, column: str) -> list[list[str]]:
    """Those for each member of a column of records, such as `objects`, that holds class labels."""

    def within(feature: Any) -> list[list[str]]:
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            return [list(map(str, feature["names"]))]
        parts = feature.values() if isinstance(feature, dict) else feature
        return (
            [it for part in parts for it in within(part)]
            if isinstance(feature, dict | list)
            else []
        )

    kind = schema.field(column).type
    is_struct = pa.types.is_struct(kind.value_type if is_list(kind) else kind)
    has_lists = is_struct and (is_list(kind) or any(is_list(it.type) for it in kind))
    return within(_feature(schema, column)) if has_lists else []


def may_be_images(schema: pa.Schema, column: str) -> bool:
    """Hugging Face stores sound, video and documents as it does images."""
    feature = _feature(schema, column)
    kind = feature.get("_type") if isinstance(feature, dict) else None
    return holds_bytes(schema.field(column).type) and kind in (None, "Image", "Value")


def image_mode(schema: pa.Schema, column: str) -> str | None:
    """The mode that Hugging Face converts this column's images to."""
    feature = _feature(schema, column)
    return feature.get("mode") if isinstance(feature, dict) else None


def is_categorical(schema: pa.Schema, column: str) -> bool:
    """Whether a dictionary's order was chosen, and is not just that in which values came up."""
    described = (schema.pandas_metadata or {}).get("columns", [])
    kind = schema.field(column).type
    is_ordered = getattr(kind.value_type if is_list(kind) else kind, "ordered", False)
    return is_ordered or any(
        (it["name"], it["pandas_type"]) == (column, "categorical") for it in described
    )


def _feature(schema: pa.Schema, column: str) -> Any:
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return (stored.get("info", {}).get("features") or {}).get(column)
