"""Make a document of a spec file, a mapping or a model, within the limits on its size."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from batchwright import storage
from batchwright.errors import DataError, SpecError, explain
from batchwright.specs.documents.document import MOST_DEPTH, Document, KeyPath
from batchwright.specs.documents.parsing import parse
from batchwright.specs.spec import PipelineSpec

MOST_BYTES = 256 * 1024
MOST_CONTAINERS = 20_000
MOST_VALUES = 10_000_000

SpecSource = str | os.PathLike[str] | Mapping[str, Any] | PipelineSpec | Document


def load(source: SpecSource) -> Document:
    if isinstance(source, Document):
        return source
    if isinstance(source, PipelineSpec):
        document = Document(source.model_dump(exclude_unset=True, warnings=False))
    elif isinstance(source, Mapping):
        document = Document(source)
    elif isinstance(source, str | os.PathLike):
        document = _read(os.fspath(source))
    else:
        raise SpecError(
            f"a spec is a path, a mapping or a PipelineSpec, not {type(source).__name__}"
        )
    document.data = _Copier(document).copy(document.data, ())
    if not isinstance(document.data, dict):
        raise SpecError(f"{document.name}: a spec is a mapping with keys such as `dataset:`.")
    document.data.pop("$schema", None)
    return document


def _read(name: str) -> Document:
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.isfile(path):
        raise SpecError(f"there is no spec file {name!r}. Give a path, or the spec as a dict.")
    if os.path.getsize(path) > MOST_BYTES:
        raise SpecError(
            f"{name} is over the limit of {MOST_BYTES:,} bytes. Move long lists to a table."
        )
    try:
        text = storage.read_text(path)
    except DataError as error:
        raise SpecError(str(error)) from error
    document = Document(None, name, os.path.dirname(path))
    # JSON may be indented with tabs, which YAML forbids; in JSON a raw tab is only ever space.
    document.data = parse(text.expandtabs(1) if text.lstrip()[:1] == "{" else text, document)
    return document


class _Copier:
    """Copies into dicts and lists within the limits, however the parts refer to each other."""

    def __init__(self, document: Document) -> None:
        self._document, self._containers, self._values = document, 0, 0

    def copy(self, value: Any, path: KeyPath) -> Any:
        if (
            isinstance(value, str | bytes)
            or callable(value)
            or not isinstance(value, Mapping | Sequence)
        ):
            return value
        self._containers += 1
        self._values += len(value)
        most_values = MOST_BYTES if self._document.lines else MOST_VALUES
        if (
            len(path) >= MOST_DEPTH
            or self._containers > MOST_CONTAINERS
            or self._values > most_values
        ):
            raise SpecError(
                f"{self._document.place(path[:1])}: with aliases expanded, the spec is over the "
                f"limit of {MOST_DEPTH} levels, {MOST_CONTAINERS:,} lists and mappings, or "
                f"{most_values:,} values. Simplify it."
            )
        try:
            items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        except Exception as error:  # A config object resolves its references when it is read.
            raise SpecError(f"{self._document.place(path)}: {explain(error)}") from error
        if isinstance(value, Mapping):
            return {str(key): self.copy(item, (*path, str(key))) for key, item in items}
        return [self.copy(item, (*path, index)) for index, item in items]
