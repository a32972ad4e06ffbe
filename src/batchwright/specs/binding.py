"""Look up each component that a document names, and bind its arguments."""

from collections.abc import Sized
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from batchwright.errors import BatchwrightError, SpecError
from batchwright.followers.group import Followers
from batchwright.specs.catalog import BUILT_IN, catalog
from batchwright.specs.choosing.rows import DatasetStage, RowChooser
from batchwright.specs.components import Component, Kind
from batchwright.specs.documents.arguments import check
from batchwright.specs.documents.document import Document, KeyPath
from batchwright.specs.spec import ChoiceSpec, ComponentSpec, fields_of, resolve
from batchwright.specs.stages import Stage, Stages, Unbound

_FOR_OBJECTS = {
    "dataset": "Pass it as `registry.build(spec, dataset=...)`.",
    "sampler": "Name a sampler, such as `random` or `weighted`, so that it can shard and resume.",
}


class Binder:
    """Mistakes go into the document's faults, so that all are reported together."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.stages: dict[KeyPath, Stage] = {}
        self.specs: dict[KeyPath, ComponentSpec] = {}
        """Each stage as the filled-in spec shows it."""

    def bind(self, kind: Kind, given: Any, at: KeyPath) -> None:
        if isinstance(given, ComponentSpec):
            given = fields_of(given)
        arguments = dict(given) if isinstance(given, dict) else {"type": given}
        name = arguments.pop("type", None)
        if name is None and len(arguments) == 1 and catalog.matching(str(*arguments), kind):
            ((name, inner),) = arguments.items()
            keys = (
                "".join(f", {key}: {it}" for key, it in inner.items())
                if isinstance(inner, dict)
                else ""
            )
            self.document.add_fault((*at, name), f"write it as {{type: {name}{keys}}}.")
            return
        if name is None or isinstance(name, dict | list):
            return  # The spec's own model reports a component without a name.
        if kind in _FOR_OBJECTS and isinstance(name, Sized) and not isinstance(name, str):
            message = f"a {type(name).__name__} cannot stand in a spec. {_FOR_OBJECTS[kind]}"
            self.document.add_fault(at, message)
            return
        try:
            component, shown, implied = self._find(kind, name)
        except BatchwrightError as error:
            self.document.add_fault((*at, "type") if isinstance(given, dict) else at, str(error))
            return
        arguments = implied | arguments
        general = _take_general_keys(component, arguments) if kind == "dataset" else {}
        choice = check(ChoiceSpec, general, self.document, at)
        checked = check(component.model, arguments, self.document, at)
        if choice is None or checked is None:
            return
        taken, filled = self._complete(fields_of(checked), at, ())
        if component.takes_followers:
            taken["followers"] = Followers.of_masks(taken.pop("masks", None))
        stage = (DatasetStage if kind == "dataset" else Stage)(component, **taken)
        filled |= choice.model_dump(exclude_unset=True)
        if isinstance(stage, DatasetStage):
            if isinstance(choice.classes, str) and _takes(component, "classes", ["name"]):
                stage.classes_file, choice.classes = choice.classes, None
                del stage.keywords["classes"]
            stage.choice = RowChooser.at(choice, self.document, at)
        stage.place = self.document.place(at)
        self.stages[at], self.specs[at] = stage, ComponentSpec(type=shown, **filled)

    def _find(self, kind: Kind, name: Any) -> tuple[Component, Any, dict[str, Any]]:
        """The component, its name in the filled-in spec, and arguments that came with it."""
        if isinstance(name, partial) and isinstance(name.func, Component) and not name.args:
            return *self._find(kind, name.func)[:2], dict(name.keywords)
        if isinstance(name, Component):
            if name.kind != kind:
                raise SpecError(f"{name.name!r} is a {name.kind}, but a {kind} belongs here.")
            return name, name, {}
        if callable(name):
            if kind not in ("transform", "collate"):
                raise SpecError(f"decorate the function with @batchwright.{kind}.")
            return *self._find(kind, f"{BUILT_IN}:callable")[:2], {"function": name}
        entry = catalog.find(kind, str(name))
        return entry.component, catalog.shortest_name(entry), {}

    def _complete(self, value: Any, at: KeyPath, path: KeyPath) -> tuple[Any, Any]:
        """Give an argument as the component takes it, and as the filled-in spec shows it."""
        here = (*at, *path)
        if isinstance(value, Unbound):
            return self._nested(value, here, path)
        if isinstance(value, ComponentSpec):
            self.bind("dataset", value, here)
            return self.stages.get(here), self.specs.get(here)
        if isinstance(value, BaseModel):
            taken, shown = self._complete(fields_of(value), at, path)
            holds_stages = any(taken[key] is not shown[key] for key in taken)
            return value.model_copy(update=taken), shown if holds_stages else value
        if isinstance(value, dict):
            parts = {key: self._complete(it, at, (*path, key)) for key, it in value.items()}
            return tuple({key: pair[side] for key, pair in parts.items()} for side in (0, 1))  # type: ignore[return-value]
        if isinstance(value, list) and value and isinstance(value[0], BaseModel | Unbound | Path):
            pairs = [self._complete(it, at, (*path, index)) for index, it in enumerate(value)]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if isinstance(value, Path):
            try:
                value = Path(resolve(str(value), self.document.base))
            except ValueError as error:
                self.document.add_fault(here, f"{error}.")
        return value, value

    def _nested(self, unbound: Unbound, at: KeyPath, path: KeyPath) -> tuple[Stages, Any]:
        given = unbound.given
        specs = (
            {(*at, index): spec for index, spec in enumerate(given)}
            if isinstance(given, list)
            else {at: given}
        )
        for place, spec in specs.items():
            self.bind("transform", spec, place)
            if (stage := self.stages.get(place)) and not stage.traits.per_image:
                message = f"{stage.name} works on whole classes. Move it to the top-level list."
                self.document.add_fault(place, message)
        bound = [place for place in specs if place in self.stages]
        stages = Stages(tuple(self.stages[place] for place in bound), path)
        return stages, [fields_of(self.specs[place]) for place in bound]


def _take_general_keys(component: Component, arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove `where`, `classes` and `limit`, except where they are the dataset's own arguments."""
    declared, keys = component.model.model_fields, ChoiceSpec.model_fields
    if component.model.model_config.get("extra") == "allow" and not declared.keys() & keys:
        return {}
    own = declared.keys() - {"classes"}
    classes = arguments.get("classes")
    if _takes(component, "classes", classes) or (
        isinstance(classes, list) and _takes(component, "classes", ["name"])
    ):
        own.add("classes")
    general = {key: arguments.pop(key) for key in keys if key in arguments and key not in own}
    if "classes" in general and _takes(component, "classes", ["name"]):
        arguments["classes"] = ["name"]  # It stands in until the file is read.
    return general


def _takes(component: Component, key: str, value: Any) -> bool:
    if key not in component.model.model_fields:
        return False
    try:
        component.model.model_validate({key: value})
    except ValidationError as failure:
        return not any(error["loc"][:1] == (key,) for error in failure.errors())
    return True
