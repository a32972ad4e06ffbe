"""Write a spec as YAML that is pleasant to edit: one stage to a line."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from batchwright.errors import printable

_WIDEST_FLOW = 90


def to_yaml(spec: dict[str, Any], comments: list[str]) -> str:
    text, yaml = io.StringIO(), YAML()
    text.writelines(f"# {printable(' '.join(comment.splitlines()))}\n" for comment in comments)
    yaml.indent(sequence=4, offset=2)
    yaml.width = 1 << 20
    yaml.dump(_styled(spec, is_block=True), text)
    return text.getvalue()


def _styled(value: Any, is_block: bool = False) -> Any:
    """A mapping or a list is on one line, unless it is long or holds the stages or the splits."""
    node: Any
    if isinstance(value, dict):
        node = CommentedMap(
            (_styled(key), _styled(it, key in ("transforms", "splits")))
            for key, it in value.items()
        )
        is_block = is_block or "transforms" in value
    elif isinstance(value, list):
        node = CommentedSeq(map(_styled, value))
    elif isinstance(value, str) and not value.isprintable():
        return DoubleQuotedScalarString(value)  # Other quotes would not keep it as it is.
    else:
        return value
    if not is_block and len(str(value).replace("'", "")) <= _WIDEST_FLOW:
        node.fa.set_flow_style()
    return node
