"""WebDataset's tar shards as one table, made from the shards' kept indexes."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

import batchwright as bw
from batchwright.plugins.datasets.shards.members import SPAN, MemberColumn, Shards
from batchwright.plugins.datasets.shards.samples import Selectors, is_text, unpack


@bw.dataset
def webdataset(
    *,
    path: bw.Location | list[bw.Location],
    image: str | None = None,
    label: str | bool = True,
    fields: dict[str, str] | None = None,
    classes: list[str] | None = None,
    class_order: bw.ClassOrder = "natural",
) -> bw.Table:
    """Uncompressed tar shards, in which `a.jpg`, `a.cls` and `a.json` are one sample.

    `path` has braces or a glob, or is a folder or a list. `image`, `label` and the values of
    `fields` name members by extension, such as `input.png`, `cls` or `json.class_id`. By default
    the label is `cls`, and `txt` and further images, such as `mask.png`, become fields.
    """
    if taken := sorted({"image", "label", "path"} & set(fields or ())):
        raise bw.SpecError(f"`fields` has {taken[0]!r}, which the dataset makes. Use another name.")
    if isinstance(label, str) and not is_text(label):
        raise bw.SpecError(f"`label` is {label!r}. Name a text member: cls, txt or json.KEY.")
    locations, selectors = bw.storage.expand(path, (".tar",)), Selectors(image, label, fields)
    columns = _Columns(locations)
    indexes = bw.storage.kept_indexes(locations, selectors.kind, selectors.index)
    for location, (version, index) in zip(locations, indexes, strict=True):
        columns.add(location, version, unpack(index))
    return columns.table(classes, class_order)


class _Columns:
    """They grow in place, so that memory never holds the indexes twice."""

    def __init__(self, locations: list[str]) -> None:
        self._first, self._prefix = locations[0], bw.shared_folder(locations)
        self._shards: dict[str, bw.storage.Version] = {}
        self._first_blocks: list[int] = []
        self._fields: list[str] = []
        self._code_of: dict[str, int] = {}
        self._blocks, self._codes, self._names = bytearray(), bytearray(), bytearray()
        self._ends = bytearray(8)
        self._spans: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._values: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, location: str, version: bw.storage.Version, parts: dict[str, bytes]) -> None:
        if not parts["names"]:  # Writers leave an empty last shard.
            return
        self._require_same_fields(location, parts)
        self._shards[location] = version
        self._first_blocks.append(len(self._blocks) // 8)
        self._blocks += parts["blocks"]
        self._add_names(location, parts["names"])
        if "codes" in parts:
            code_of = self._code_of
            codes = [code_of.setdefault(it, len(code_of)) for it in json.loads(parts["classes"])]
            self._codes += np.array(codes, np.int32)[np.frombuffer(parts["codes"], "<i4")].data
        for name, part in parts.items():
            kind, _, field = name.partition(" ")
            if kind == "spans":
                self._spans[field] += part
            elif kind == "values":
                self._values[field].append(bw.Table({"": json.loads(part)}).columns[""])

    def table(self, classes: list[str] | None, order: bw.ClassOrder) -> bw.Table:
        if not self._shards:
            raise bw.DataError(f"there are no samples in {self._first} or any other shard.")
        names, ends = np.frombuffer(self._names, np.uint8), np.frombuffer(self._ends, np.int64)
        columns: dict[str, Any] = {"path": bw.Texts(names, ends, self._prefix)}
        if self._codes:
            codes = np.frombuffer(self._codes, np.int32)
            (builder := bw.LabelsBuilder()).extend(self._code_of)
            labels, classes = builder.build(
                lambda code: columns["path"][codes == code][:1].tolist()[0], classes, order
            )
            columns["label"] = labels[codes]
        elif classes:
            raise bw.DataError(f"{self._first} has no .cls members for `classes`. Set `label`.")
        shards = Shards(
            list(self._shards),
            list(self._shards.values()),
            np.array(self._first_blocks),
            np.frombuffer(self._blocks, "<i8"),
        )
        for field, spans in self._spans.items():
            columns[field] = MemberColumn(shards, np.frombuffer(spans, SPAN))
        # Unlike parts, such as whole numbers and fractions, give a list that the table packs anew.
        columns |= {field: bw.join(parts) for field, parts in self._values.items()}
        return bw.Table(columns, classes, order)

    def _require_same_fields(self, location: str, parts: dict[str, bytes]) -> None:
        fields = [name.partition(" ")[2] for name in parts if " " in name]
        fields += ["label"] * ("codes" in parts)
        self._fields = self._fields or fields
        if fields != self._fields:
            raise bw.DataError(
                f"{location} has the fields {fields}, but {next(iter(self._shards))} has "
                f"{self._fields}. Choose those that all shards have with `fields` and `label`."
            )

    def _add_names(self, location: str, names: bytes) -> None:
        """Each name follows a zero byte, which gives way to the shard's own name."""
        start = f"{location.removeprefix(self._prefix)}/".encode("utf-8", "surrogatepass")
        ends = np.flatnonzero(np.frombuffer(names + b"\0", np.uint8) == 0)[1:]
        self._ends += (
            len(self._names) + ends + np.arange(1, len(ends) + 1) * (len(start) - 1)
        ).data
        self._names += names.replace(b"\0", start)
