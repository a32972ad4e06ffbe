"""Replace one value of a spec, as `--set sampler.n_way=5` does."""

import re
from typing import Any

from batchwright.errors import SpecError
from batchwright.specs.documents.document import Document, KeyPath


def override(document: Document, setting: str) -> None:
    from batchwright.specs.documents.parsing import parse

    keys, equals, text = setting.partition("=")
    if not equals or not (names := re.findall(r"[^.\[\]]+", keys)):
        raise SpecError(f"--set {setting}: write it as key=value, such as sampler.n_way=5.")
    parsed = Document(None, f"--set {keys}")
    value, holder, path = parse(text, parsed), document.data, KeyPath()
    for name in names:
        key: Any = name
        if isinstance(holder, list) and (not name.isdecimal() or (key := int(name)) >= len(holder)):
            raise SpecError(
                f"--set {keys}: {name!r} should be a position from 0 to {len(holder) - 1}."
            )
        path = (*path, key)
        if len(path) == len(names):
            holder[key] = value
            break
        inner = holder[key] if isinstance(holder, list) else holder.get(key)
        if not isinstance(inner, dict | list):  # A bare component name gains arguments.
            holder[key] = {"type": inner} if isinstance(inner, str) and inner != "auto" else {}
        holder = holder[key]
    document.spellings |= {(*path, *at): it for at, it in parsed.spellings.items()}
