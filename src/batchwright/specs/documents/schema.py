"""The JSON Schema of specs, with every known component in it."""

from typing import Any, get_args

from batchwright.specs.catalog import Entry, catalog
from batchwright.specs.components import Kind
from batchwright.specs.spec import ChoiceSpec, PipelineSpec

_KINDS = {"ComponentSpec": "dataset", "TransformSpec": "transform"}


def json_schema() -> dict[str, Any]:
    schema = PipelineSpec.model_json_schema()
    definitions = schema["$defs"]
    del definitions["ComponentSpec"]
    for kind in get_args(Kind):
        forms = [form for entry in catalog.entries(kind) for form in _forms(entry, definitions)]
        definitions[kind] = {"anyOf": forms or [{"not": {}}]}
    for part in (schema, definitions["SplitSpec"]):
        for kind in ("dataset", "sampler", "collate"):
            part["properties"][kind] = {"anyOf": [{"$ref": f"#/$defs/{kind}"}, {"type": "null"}]}
        follower = {"anyOf": [{"$ref": "#/$defs/follower"}, {"type": "null"}]}
        part["properties"]["followers"] = {"type": "object", "additionalProperties": follower}
        part["properties"]["transforms"] = {"type": "array", "items": {"$ref": "#/$defs/transform"}}
    definitions["CacheSpec"]["properties"]["max_size"] = {"type": ["integer", "string", "null"]}
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _forms(entry: Entry, definitions: dict[str, Any]) -> list[dict[str, Any]]:
    """A component as a mapping, and as a bare name if it needs no argument."""
    scope = f"{entry.package}.{entry.component.name}."
    mapping = entry.component.model.model_json_schema(ref_template=f"#/$defs/{scope}{{model}}")
    for name, nested in mapping.pop("$defs", {}).items():
        definitions[scope + name] = (
            {"$ref": f"#/$defs/{_KINDS[name]}"} if name in _KINDS else nested
        )
    names = {"enum": sorted({catalog.shortest_name(entry), entry.qualified_name})}
    required = mapping.get("required", [])
    mapping["properties"] = {"type": names, **mapping["properties"]}
    if entry.component.kind == "dataset":
        for key in ChoiceSpec.model_fields:
            general, own = {"$ref": f"#/properties/{key}"}, mapping["properties"].get(key)
            mapping["properties"][key] = {"anyOf": [own, general]} if own else general
    mapping["required"] = ["type", *required]
    return (
        [mapping]
        if required
        else [mapping, {**names, "description": mapping.get("description", "")}]
    )
