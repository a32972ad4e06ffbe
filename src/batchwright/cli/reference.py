"""Describe components from their models, for `list` and for the reference page."""

import inspect
import json
from typing import Any, get_args

from batchwright.errors import PluginError
from batchwright.specs.catalog import Entry
from batchwright.specs.components import Kind
from batchwright.specs.traits import Traits


def describe(entry: Entry) -> dict[str, Any]:
    component, doc = entry.component, inspect.getdoc(entry.component.function) or ""
    try:
        schema = component.model.model_json_schema()
    except Exception as error:  # One bad signature must not hide the rest.
        schema, doc = {}, f"Broken: {error if isinstance(error, PluginError) else repr(error)}"
    arguments = [
        {
            "name": name,
            "type": _type_of(part),
            "default": "required"
            if name in schema.get("required", ())
            else json.dumps(part.get("default")),
        }
        for name, part in schema.get("properties", {}).items()
    ]
    usual = vars(Traits())
    traits = [
        name if value is True else f"{name}={value}"
        for name, value in vars(component.traits).items()
        if value != usual[name] and name != "may_use_global_generators"
    ]
    return {
        "name": component.name,
        "kind": component.kind,
        "package": entry.package,
        "doc": doc,
        "traits": traits + ["rng"] * component.takes_rng,
        "arguments": arguments,
    }


def in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(
        entries,
        key=lambda entry: (get_args(Kind).index(entry.component.kind), entry.component.name),
    )


def markdown(entries: list[Entry]) -> str:
    lines = [
        "# Components",
        "",
        "Generated from the components' models by `batchwright list --markdown`.",
    ]
    kind = None
    for item in map(describe, in_order(entries)):
        if kind != (kind := item["kind"]):
            lines += ["", f"## {kind.capitalize()}s"]
        lines += ["", f"### {item['name']}", "", item["doc"]]
        if item["traits"]:
            lines += ["", f"Traits: {', '.join(f'`{trait}`' for trait in item['traits'])}."]
        if item["arguments"]:
            lines += ["", "| argument | type | default |", "| --- | --- | --- |"]
        for name, wanted, default in map(dict.values, item["arguments"]):
            cells = (f"`{name}`", wanted, default if default == "required" else f"`{default}`")
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def _type_of(schema: dict[str, Any]) -> str:
    if "not" in schema:
        return str(schema["title"])
    if "anyOf" in schema:
        return " or ".join(_type_of(part) for part in schema["anyOf"] if part.get("type") != "null")
    if "enum" in schema or "const" in schema:
        values = schema.get("enum", [schema.get("const")])
        return " or ".join(
            value if isinstance(value, str) else json.dumps(value) for value in values
        )
    if "prefixItems" in schema:
        return f"[{', '.join(map(_type_of, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        return f"list of {_type_of(schema.get('items', {}))}"
    if "$ref" in schema:
        return {"TransformSpec": "stage", "ComponentSpec": "dataset"}.get(
            schema["$ref"].rpartition("/")[2], "mapping"
        )
    kind = str(schema.get("type", "any"))
    return {"object": "mapping", "string": "text"}.get(kind, kind)
