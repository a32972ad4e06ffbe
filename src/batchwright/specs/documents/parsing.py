"""Build plain data from YAML 1.2 (and so JSON) events. No tag ever constructs an object."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from batchwright.errors import SpecError
from batchwright.specs.documents.document import MOST_DEPTH, Document, KeyPath

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# A leading zero keeps a name such as 007 as text; where a number is wanted, it still reads as 7.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?([0-9]*\.[0-9]+|[0-9]+\.|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_TEXT_TAG = "tag:yaml.org,2002:str"


def parse(text: str, document: Document) -> Any:
    try:
        stream = YAML(typ="safe", pure=True).parse(text)
        builder = _Builder(stream, document)
        found = [
            builder.value(next(stream), ())
            for event in stream
            if isinstance(event, events.DocumentStartEvent)
        ]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise SpecError(
            f"{document.name}:{line}: {problem}. Check the brackets and quotes here and above, and "
            "indent with spaces. Inside { } or [ ], quote a value that has ${VAR} in it."
        ) from error
    found = [value for value in found if value is not None]
    if len(found) > 1:
        raise SpecError(f"{document.name} holds several documents. Remove the `---` between them.")
    return found[0] if found else None


class _Builder:
    def __init__(self, stream: Iterator[Any], document: Document) -> None:
        self._stream, self._document = stream, document
        self._anchors: dict[str, tuple[Any, KeyPath]] = {}

    def value(self, event: Any, path: KeyPath) -> Any:
        self._document.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(path, f"define &{event.anchor} in full before using it.")
            known, self._document.aliases[path] = self._anchors[event.anchor]
            return known
        if event.tag not in (None, "!", _TEXT_TAG):
            raise self._error(path, f"the tag {event.tag} is not allowed: a spec is plain data.")
        if len(path) > MOST_DEPTH:
            raise self._error(path[:1], f"the spec is nested deeper than {MOST_DEPTH} levels.")
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = self._scalar(event, path)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self.value(item, (*path, at)) for at, item in enumerate(self._children())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, path
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _scalar(self, event: Any, path: KeyPath) -> Any:
        # JSON writes a character beyond the basic plane as two escapes.
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if event.style or event.tag:
            return text
        self._document.spellings[path] = text
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key in self._children():
            if not isinstance(key, events.ScalarEvent):
                raise self._error(path, "a key must be plain text.")
            here, line = (*path, key.value), key.start_mark.line + 1
            first_line, self._document.lines[here] = self._document.lines.get(here), line
            if key.value in own:
                message = f"given twice, on line {first_line} and line {line}. Keep one."
                self._document.add_fault(here, message)
            own[key.value] = self.value(next(self._stream), here)
        merged = own.pop("<<", [])
        for at, base in enumerate(merged if isinstance(merged, list) else [merged]):
            if not isinstance(base, dict):
                raise self._error(path, "`<<` merges mappings only.")
            written = (*path, "<<", at) if isinstance(merged, list) else (*path, "<<")
            self._document.aliases |= {(*path, it): (*written, it) for it in base.keys() - own}
            own = base | own
        return own

    def _error(self, path: KeyPath, message: str) -> SpecError:
        return SpecError(f"{self._document.place(path)}: {message}")
