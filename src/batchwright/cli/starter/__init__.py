"""The command that looks at a download, and writes a spec that runs on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from batchwright import registry, storage
from batchwright.cli.check import print_problem
from batchwright.cli.options import open_each
from batchwright.cli.output import progress, say
from batchwright.errors import BatchwrightError, DataError, SpecError, some_of
from batchwright.inspection.problems import Problem
from batchwright.specs.documents.document import Document
from batchwright.specs.recognition import Download, Guess, Hints
from batchwright.specs.spec import escape, resolve

RecipeName = StrEnum("RecipeName", "basic none trivial_augment deit simclr dino yolo rt_detr")
TargetKind = StrEnum("TargetKind", "class multi_label number")

_OPTIONS = {
    "label_column": "--label",
    "image_column": "--file-column",
    "path_column": "--file-column",
    "target": "--target",
}
_SIGNS_OF_MISREADING = {
    "unused-labels": "Give init the folder that holds both, with the labels in a CSV table; or "
    "pass --label none.",
    "layout-classes": "Pass --images with the folder that holds the class folders; or --images "
    "and --masks; or --label folders if these are the classes.",
}


def init(
    data: Annotated[
        str, typer.Argument(help="A download: a folder, archive, table or array file.")
    ],
    out: Annotated[str, typer.Option(help="The spec to write, or - to print it.")] = "spec.yaml",
    recipe: Annotated[
        RecipeName, typer.Option(help="The training augmentation.")
    ] = RecipeName.basic,
    size: Annotated[int | None, typer.Option(min=1, help="The images' side in a batch.")] = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="Write few-shot episodes.")] = False,
    way: Annotated[int | None, typer.Option(min=1, help="Classes in an episode.")] = None,
    shots: Annotated[int | None, typer.Option(min=1, help="Support images of a class.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The labels' column; or folders; or none.")
    ] = None,
    label_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Its group finds the class in a file's name."),
    ] = None,
    target: Annotated[TargetKind | None, typer.Option(help="What the labels are.")] = None,
    file_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names the images.")
    ] = None,
    images: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The images' folder, or a pattern.")
    ] = None,
    masks: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The masks' folder, or a pattern.")
    ] = None,
) -> None:
    """Write a spec for your data, and say what was inferred."""
    if out != "-" and os.path.lexists(out):
        raise SpecError(f"{out} exists already. Choose another name with --out.")
    try:
        re.compile(label_pattern or "")
    except re.error as error:
        raise SpecError(f"--label-pattern is not a regular expression: {error}.") from error
    folder = os.path.dirname(os.path.abspath(out))
    with progress("Looking at the data"), _naming_options():
        kind = target and target.value
        hints = Hints(label, label_pattern, kind, file_column, images, masks, recipe.value, size)
        download = Download.at(resolve(escape(data), os.getcwd()), hints)
        guess = _recognise(download)
        from batchwright.cli.starter.specs import EpisodeShape, make_spec
        from batchwright.cli.starter.text import to_yaml

        shape = EpisodeShape(way, shots) if episodes or way or shots or guess.episodic else None
        spec, notes = make_spec(download, guess, shape, folder)
        text = to_yaml(spec, [f"Read as {guess.layout}.", *notes])
        sizes, problems = _try(text, folder)
    for problem in problems:
        if problem.kind in _SIGNS_OF_MISREADING and not (label or masks):
            raise DataError(f"{problem.message}. {_SIGNS_OF_MISREADING[problem.kind]}")
    if out == "-":
        print(text, end="")
    else:
        with open(out, "x", encoding="utf-8") as file:
            file.write(text)
        say(f"{text}\nWrote {out}. {sizes}")
    for problem in problems:
        print_problem(problem, stderr=out == "-")


@contextmanager
def _naming_options() -> Iterator[None]:
    """A dataset's errors name its arguments, which the user of `init` sets by options."""
    try:
        yield
    except BatchwrightError as error:
        message = str(error).removeprefix("spec: dataset: ")
        options = [f"`{key}` is {it}" for key, it in _OPTIONS.items() if f"`{key}`" in message]
        raise DataError(message + f" For init, {some_of(options)}." * bool(options)) from error


def _recognise(download: Download) -> Guess:
    if (guess := registry.catalog.recognise(download)) is None:
        storage.list_folders(download.location(download.named[0]))  # It says what a file lacks.
        raise DataError(f"no installed dataset reads {some_of(download.named)}. Give their folder.")
    if "train" not in guess.datasets:
        raise DataError(f"there are only {some_of(list(guess.datasets))} images. Give their table.")
    return guess


def _try(text: str, folder: str) -> tuple[str, list[Problem]]:
    """Build every split of the very text that is to be written, and check it as `check` does."""
    from batchwright.inspection.report import examine
    from batchwright.specs.documents.parsing import parse

    document = Document(None, "the new spec", folder)
    document.data = parse(text, document)
    try:
        recipes = registry.validate(document)
        pipelines = open_each(recipes, recipes.by_split)
        splits, problems = examine(recipes, pipelines, pipelines)
    except BatchwrightError as error:
        raise DataError(f"{error}\nNo spec was written.") from error
    for pipeline in pipelines.values():
        pipeline.close()
    sizes = ", ".join(f"{name} {part['samples']:,}" for name, part in splits.items())
    classes = len(next(iter(splits.values()))["classes"] or ())
    summary = f"Samples: {sizes}." + f" Classes: {classes:,}." * bool(classes)
    return summary, [problem for problem in problems if not problem.is_advice]
