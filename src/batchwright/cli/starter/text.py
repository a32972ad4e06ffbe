"""Write a spec as YAML that is pleasant to edit: one stage to a line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from batchwright.errors import printable

_NEEDS_NO_QUOTES = re.compile(
    r"(?!(true|false|null|yes|no|on|off|y|n)$)[a-z_][\w./-]*", re.IGNORECASE | re.ASCII
)
_WIDTH = 100


def to_yaml(spec: dict[str, Any], comments: list[str]) -> str:
    lines = [f"# {printable(' '.join(comment.splitlines()))}" for comment in comments]
    return "\n".join([*lines, *_block(spec, "")]) + "\n"


def _block(mapping: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        line = f"{indent}{_flow(key)}: {_flow(value)}"
        if isinstance(value, list) and (key == "transforms" or len(line) > _WIDTH):
            yield f"{indent}{key}:"
            for item in value:
                if isinstance(item, dict) and "views" in item:
                    first, *rest = _block(item, f"{indent}    ")
                    yield from [f"{indent}  - {first.lstrip()}", *rest]
                else:
                    yield f"{indent}  - {_flow(item)}"
        elif isinstance(value, dict) and (
            key == "splits" or len(line) > _WIDTH or "transforms" in value
        ):
            yield f"{indent}{_flow(key)}:"
            yield from _block(value, f"{indent}  ")
        else:
            yield line


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    if isinstance(value, str) and "\\" in value and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
