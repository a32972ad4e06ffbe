"""Group one shard's members into samples, and pack the chosen fields into its index."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import batchwright as bw
from batchwright.plugins.datasets.folders import IMAGE_EXTENSIONS
from batchwright.plugins.datasets.shards.members import (
    LARGEST_TEXT,
    SPAN,
    TEXT_ENDINGS,
    Member,
    members_of,
)

_BLOCK_BYTES = 4 << 20
_BLOCK_SAMPLES = 256


@dataclass
class _ShardSample:
    place: str
    members: dict[str, Member]
    """By extension: all that follows the first dot of the file's name, in lower case."""

    def find(self, selector: str) -> Member:
        """`mask.png` is that member, `mask` any such image, and `jpg;png` the first there is."""
        for choice in selector.lower().split(";"):
            found = [it for it in self.members if choice in (it, _image_name(it))]
            if len(found) == 1 or choice in found:
                return self.members[choice if choice in found else found[0]]
            if found:
                raise bw.DataError(
                    f"{self.place} has several images: {bw.some_of(found)}. Name one, as in "
                    f"`image: {found[0]}`."
                )
        raise bw.DataError(
            f"{self.place} has no {f'member {selector!r}' if selector else 'plain image'}, only "
            f"{bw.some_of(list(self.members))}. Choose among those with `image`, `label` and "
            "`fields`, or repair the shard."
        )

    def value(self, selector: str) -> Any:
        """The contents of a text member, or with `json.a.b` a part of them."""
        extension, keys = _split(selector)
        member = self.find(extension)
        if member.text is None:
            raise bw.DataError(f"{self.place}.{extension} is over {LARGEST_TEXT:,} bytes.")
        try:
            text = member.text.encode("latin-1").decode("utf-8-sig")
            value = json.loads(text) if member.name.lower().endswith(".json") else text
        except (ValueError, RecursionError) as error:
            raise bw.DataError(
                f"cannot read {self.place}.{extension}: {error}. Repair the shard."
            ) from error
        for key in keys:
            if not isinstance(value, dict) or key not in value:
                raise bw.DataError(
                    f"{self.place}.{extension} has no key {key!r}. "
                    f"{bw.suggest(key, value if isinstance(value, dict) else ())}"
                )
            value = value[key]
        return value

    def label(self, selector: str) -> str:
        value = self.value(selector)
        if value is None:
            return str(bw.UNLABELLED)
        is_fraction = isinstance(value, float) and not value.is_integer()
        if is_fraction or isinstance(value, list | dict) or not str(value).strip():
            raise bw.DataError(
                f"{self.place}: the label {value!r:.60} is not an integer or a name. Write -1 for "
                "no class, and put other targets in `fields`."
            )
        return str(value).strip()


@lru_cache(maxsize=1024)
def _image_name(extension: str) -> str | None:
    """It is "" for `jpg`, "mask" for `mask.png`, and None for what is not an image."""
    return extension.rpartition(".")[0] if f".{extension}".endswith(IMAGE_EXTENSIONS) else None


@lru_cache(maxsize=1024)
def _split(selector: str) -> tuple[str, tuple[str, ...]]:
    parts = selector.split(".")
    stop = parts.index("json") + 1 if "json" in parts else len(parts)
    return ".".join(parts[:stop]), tuple(parts[stop:])


def is_text(selector: str) -> bool:
    return f".{_split(selector)[0]}".lower().endswith(TEXT_ENDINGS)


@dataclass(frozen=True)
class Selectors:
    """The dataset's arguments that decide what an index holds."""

    image: str | None
    label: str | bool
    fields: dict[str, str] | None

    @property
    def kind(self) -> str:
        return f"webdataset 1 {self!a}"

    def index(self, shard: str, _: bw.storage.Version) -> bytes:
        samples = _samples(shard)
        images = [sample.find(self.image or "") for sample in samples]
        parts = {
            "blocks": np.array(list(_block_sizes(images)), "<i8").tobytes(),
            "names": "".join(f"\0{it.name}" for it in images).encode("utf-8", "surrogatepass"),
            "spans image": _spans(images),
        }
        has_cls = self.label is True and any("cls" in sample.members for sample in samples)
        if label := self.label if isinstance(self.label, str) else has_cls and "cls":
            code_of: dict[str, int] = {}
            codes = [code_of.setdefault(sample.label(label), len(code_of)) for sample in samples]
            parts["codes"] = np.array(codes, "<i4").tobytes()
            parts["classes"] = json.dumps(list(code_of)).encode()
        fields = self._usual_fields(samples, images) if self.fields is None else self.fields
        for field, selector in fields.items():
            if is_text(selector):
                values = [sample.value(selector) for sample in samples]
                parts[f"values {field}"] = json.dumps(values).encode()
            else:
                parts[f"spans {field}"] = _spans([sample.find(selector) for sample in samples])
        sizes = json.dumps({name: len(part) for name, part in parts.items()})
        return b"".join([sizes.encode(), b"\n", *parts.values()])

    def _usual_fields(self, samples: list[_ShardSample], images: list[Member]) -> dict[str, str]:
        """The further images, and the caption."""
        names = {
            _image_name(extension) or extension
            for sample, image in zip(samples, images, strict=True)
            for extension, member in sample.members.items()
            if member is not image and (extension == "txt" or _image_name(extension) is not None)
        }
        return {name: name for name in sorted(names - {"image", "label", "path", self.label})}


def unpack(index: bytes) -> dict[str, bytes]:
    start = index.index(b"\n") + 1
    sizes = json.loads(index[:start])
    edges = pairwise(accumulate(sizes.values(), initial=start))
    return {name: index[begin:end] for name, (begin, end) in zip(sizes, edges, strict=True)}


def _samples(shard: str) -> list[_ShardSample]:
    """A sample's members need not be neighbours, as they are not after a plain `tar cf`."""
    samples: dict[str, _ShardSample] = {}
    for member in members_of(shard):
        stem, _, extension = member.name.rpartition("/")[2].partition(".")
        top = member.name.partition("/")[0]
        is_metadata = top == "__MACOSX" or (top.startswith("__") and top.endswith("__"))
        if not stem or not extension or is_metadata:
            continue
        key = member.name.removesuffix(f".{extension}")
        sample = samples.get(key) or samples.setdefault(key, _ShardSample(f"{shard}/{key}", {}))
        if sample.members.setdefault(extension.lower(), member) is not member:
            raise bw.DataError(f"{shard} has {member.name} twice. Give each sample its own key.")
    return list(samples.values())


def _spans(members: list[Member]) -> bytes:
    return np.array([(it.start, it.size, it.checksum) for it in members], SPAN).tobytes()


def _block_sizes(images: list[Member]) -> Iterator[int]:
    """Saved positions of `block_shuffle` rest on where the blocks end, so this cannot change."""
    count = size = 0
    for image in images:
        count, size = count + 1, size + image.size
        if count == _BLOCK_SAMPLES or size >= _BLOCK_BYTES:
            yield count
            count = size = 0
    if count:
        yield count
