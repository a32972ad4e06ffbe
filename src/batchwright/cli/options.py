"""The options that the commands share, and what they do to a spec."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchwright import registry
from batchwright.errors import BatchwrightError, PluginError, SpecError, explain
from batchwright.specs.components import Component
from batchwright.specs.documents.document import Document
from batchwright.specs.documents.loading import load
from batchwright.specs.documents.overriding import override
from batchwright.specs.recipes import Recipes

if TYPE_CHECKING:
    from batchwright.pipelines.pipeline import Pipeline

Spec = Annotated[str, typer.Argument(help="A YAML or JSON spec.", metavar="SPEC")]
Split = Annotated[str | None, typer.Option(help="The split to use.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as sampler.n_way=5."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Register the components in a file."),
]
Picture = Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        found = importlib.util.spec_from_file_location(file.stem, file)
        if found is None or found.loader is None or not file.is_file():
            raise PluginError(f"there is no Python file {file}. Check the path.")
        if file.stem in sys.modules or file.stem in sys.stdlib_module_names:
            raise PluginError(f"{file} has the name of another module. Rename it.")
        module = sys.modules[file.stem] = importlib.util.module_from_spec(found)
        sys.path.append(str(file.resolve().parent))  # For its neighbours, and for spawned workers.
        try:
            found.loader.exec_module(module)
        except Exception as error:
            raise PluginError(f"{file} failed to load: {explain(error)}") from error
        own = [
            it
            for it in vars(module).values()
            if isinstance(it, Component) and it.__module__ == file.stem
        ]
        if not own:
            raise PluginError(
                f"{file} defines no component. Decorate one, as with @batchwright.transform."
            )
        for component in own:
            registry.register(component)


def read_spec(spec: str, settings: list[str] | None, plugins: list[Path] | None) -> Document:
    load_plugins(plugins)
    document = load(spec)
    for setting in settings or ():
        override(document, setting)
    return document


def read_recipes(spec: str, settings: list[str] | None, plugins: list[Path] | None) -> Recipes:
    return registry.validate(read_spec(spec, settings, plugins))


def open_pipeline(recipes: Recipes, split: str | None) -> "Pipeline":
    """A command that shows one split takes `train`, another training split, or else the first."""
    names = sorted(
        recipes.spec.splits, key=lambda it: (it != "train", recipes.by_split[it].use != "training")
    )
    split = split or next(iter(names), None)
    recipes.choose(split)
    from batchwright.pipelines.pipeline import Pipeline

    return Pipeline(recipes, split)


def open_each(recipes: Recipes, splits: Iterable[str | None]) -> dict[str | None, "Pipeline"]:
    """Build several splits, and report their errors together."""
    built, errors = {}, []
    for name in splits:
        try:
            built[name] = open_pipeline(recipes, name)
        except BatchwrightError as error:
            errors.append(str(error))
    if errors:
        raise SpecError("\n".join(dict.fromkeys(errors)))
    return built
