"""Validate part of a document against a model, and word what is wrong for a person."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ValidationError

from batchwright.errors import nearest, suggest
from batchwright.specs.documents.document import Document, KeyPath

# What people carry over from DataLoader, and its place in a spec.
_HABITS = {
    "shuffle": "To shuffle, write `sampler: random`.",
    "num_workers": "Write `loader: {workers: N}`.",
    "workers": "Write `loader: {workers: N}`.",
    "pin_memory": "Write `loader: {pin_memory: true}`.",
    "device": "Write `loader: {device: cuda}`.",
}


def check[Model: BaseModel](
    model: type[Model], data: dict[str, Any], document: Document, at: KeyPath
) -> Model | None:
    """Give the validated model, or add faults to the document and give None."""
    while True:
        try:
            result = model.model_validate(data, context={"base": document.base})
            break
        except ValidationError as failure:
            errors = [(_path_in(data, error), error) for error in failure.errors()]
        # A class named 1e3 or true is parsed as a number or a boolean; take it as it was written.
        respelled = [_respell(data, path, error, document, at) for path, error in errors]
        if not any(respelled):
            _report(model, errors, document, at)
            return None
    for path in _booleans_taken_as_numbers(data, result):
        document.add_fault((*at, *path), "should be a number, not true or false.")
    return result


def _path_in(data: Any, error: Mapping[str, Any]) -> KeyPath:
    """Drop the names of union members from an error's location."""
    path: list[str | int] = []
    for key in error["loc"]:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, dict) and key in data):
            path.append(key)
            data = data[key]
    is_absent_key = isinstance(data, dict) and (
        error["type"] == "missing" or (error["input"] is None and len(error["loc"]) > len(path))
    )
    return (*path, error["loc"][-1]) if is_absent_key else tuple(path)


def _respell(data: Any, path: KeyPath, error: Any, document: Document, at: KeyPath) -> bool:
    if error["type"] != "string_type" or not isinstance(error["input"], int | float) or not path:
        return False
    for key in path[:-1]:
        data = data[key]
    data[path[-1]] = document.spelling((*at, *path)) or str(error["input"])
    return True


def _booleans_taken_as_numbers(data: dict[str, Any], result: Any) -> Iterator[KeyPath]:
    for key, given in data.items():
        taken = result.get(key) if isinstance(result, dict) else getattr(result, key, None)
        is_integers = isinstance(taken, list) and {*map(type, taken)} == {int}
        if isinstance(given, dict):
            yield from ((key, *rest) for rest in _booleans_taken_as_numbers(given, taken))
        elif (
            isinstance(given, bool)
            and isinstance(taken, int | float)
            and not isinstance(taken, bool)
        ):
            yield (key,)
        elif is_integers and np.asarray(given).dtype == bool:
            yield key, 0  # A mask such as `frame.fold == 0` would name just the rows 0 and 1.


def _report(
    model: type[BaseModel], errors: list[tuple[KeyPath, Any]], document: Document, at: KeyPath
) -> None:
    by_path: dict[KeyPath, list[Any]] = {}
    for path, error in errors:
        if error["loc"][-1:] == ("callable",):
            continue  # Only Python can give one, and the name's own complaint is there too.
        by_path.setdefault(path, []).append(error)
    # Every member of a union complains; the one that got furthest is the one that was meant.
    outer = {path[:n] for path in by_path for n in range(len(path))}
    for path, alternatives in by_path.items():
        if path in outer:
            continue
        first = alternatives[0]
        if first["type"] == "extra_forbidden":
            message = f"unknown key. {_advice(model, path, top_level=not at)}"
        elif first["type"] == "missing" and isinstance(first["input"], dict):
            message = "this key is required. Add it."
        else:
            wishes = "; or ".join(dict.fromkeys(map(_wish, alternatives)))
            message = f"{wishes} (found {reprlib.repr(first['input'])})."
        document.add_fault((*at, *path), message)


def _wish(error: Any) -> str:
    if error["type"] == "model_type":
        return (
            "should be a name or a mapping"
            if "ComponentSpec" in error["msg"] or "TransformSpec" in error["msg"]
            else "should be a mapping"
        )
    if error["type"] == "missing":
        return "should have more entries"
    wish: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return wish.partition(", unable to parse")[0].replace("valid tuple", "list")


def _advice(model: type[BaseModel], path: KeyPath, top_level: bool) -> str:
    for key in path[:-1]:
        if key in model.model_fields:
            model = next(_models_in(model.model_fields[str(key)].annotation), model)
    habits = _HABITS if top_level and "loader" in model.model_fields else {}
    if (meant := nearest(path[-1], [*model.model_fields, *habits])) in habits:
        return f"There is no {meant!r} here. {habits[meant]}"
    return suggest(path[-1], model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
