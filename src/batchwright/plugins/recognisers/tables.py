"""Tables beside images, as on Kaggle. Each split takes the table of its files, or its folder."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import batchwright as bw
from batchwright.plugins.recognisers import label_columns as columns
from batchwright.plugins.recognisers.cells import Heading, find_heading, read_columns
from batchwright.plugins.recognisers.file_columns import ImageFinder, ImageTable
from batchwright.plugins.recognisers.folders import IMAGES, add_folder, split_folders, top_folders

TABLES = (".csv", ".tsv", ".jsonl", ".txt", ".lst", ".list")

_MOST_TABLES = 40
_TARGETS = {"class": "", "number": ", a number", "multi_label": ", with several classes to a row"}


def tables_beside_images(download: bw.Download) -> bw.Guess | None:
    hints = download.hints
    # Deeper files are more likely the captions or boxes of one picture or one class.
    files = [it for it in download.files(*TABLES) if it.count("/") < 2 or "/metadata." in it]
    if not files or hints.label == "folders" or hints.label_pattern:
        return None
    finder, guess = ImageFinder(download), bw.Guess("a table beside images")
    beside = download.folders(".csv").get("", [])
    submission = next((it for it in beside if "submission" in it.lower()), None)
    files = sorted((it for it in files if "submission" not in it.lower()), key=len)
    if not (tables := _tables(download, finder, files[:_MOST_TABLES])):
        return None
    submitted: list[Heading] = []
    if submission:
        guess.notes.append(f"{submission} shows the form of an answer, and holds no labels.")
        with suppress(bw.DataError):
            submitted = list(read_columns(download.location(submission))[1])
    folders = {} if download.named else split_folders(download, guess)
    tests = [it for it in top_folders(download.folders(*IMAGES)) if bw.split_of(it) == "test"]
    if download.named and len(tests) == 1 and bw.split_of(tables["train"].root) == "train":
        folders = {"test": f"{tests[0]}/"}
    for split in ("train", "valid", "test"):
        if split in tables:
            _add_table(download, guess, split, tables[split], submitted)
        elif guess.split_rows:
            continue
        elif split in folders:
            add_folder(download, guess, split, folders[split])
        elif split == "test" and submission and (table := finder.table_in(submission)):
            guess.datasets[split] = _files_of(download, table) | {"label_column": False, "keep": []}
            guess.notes.append(f"test: the images named in {submission}.")
    return guess


def _tables(download: bw.Download, finder: ImageFinder, files: list[str]) -> dict[str, ImageTable]:
    """The table of each split."""
    found = defaultdict[str, list[ImageTable]](list)
    for file in files:
        try:
            table = finder.table_in(file)
        except bw.DataError as error:
            if not file.lower().endswith((".csv", ".tsv", ".jsonl")):  # It may be a licence.
                continue
            raise bw.DataError(f"{error} To use no table, pass --label folders.") from error
        if table and download.named:
            return {"train": table}
        if table and (bw.split_of(file) or _says_more_than_folders(download, table)):
            found[table.split].append(table)
    for split, tables in found.items():
        tables[:] = [it for it in tables if it.others] or tables
        # A much shorter table is about something else, such as the classes.
        tables[:] = [it for it in tables if 10 * len(it) > max(map(len, tables))]
        if len(tables) > 1:
            raise bw.DataError(
                f"{download.root} has several tables for the {split} images: "
                f"{bw.some_of(sorted(it.file for it in tables))}. Give init the one with the "
                "labels, or pass --label folders."
            )
    return {split: tables[0] for split, tables in found.items()}


def _says_more_than_folders(download: bw.Download, table: ImageTable) -> bool:
    """Class folders say more than a mere list of names, or a table about a few of their files."""
    images = download.folders(*IMAGES)
    own = [names for it, names in images.items() if bw.split_of(it) == bw.split_of(table.root)]
    is_flat = len(download.folders(*IMAGES, below=table.root)) == 1 and table.root.count("/") < 2
    is_numbered = table.dataset.get("delimiter") == " " and table.file_column != 0
    return is_flat or (
        bool(table.others) and not is_numbered and 2 * len(table) > sum(map(len, own))
    )


def _files_of(download: bw.Download, table: ImageTable) -> dict[str, Any]:
    dataset = dict(table.dataset)
    if table.root != bw.shared_folder([table.file]):
        dataset["root"] = download.location(table.root)
    if dataset["type"] == "jsonl":
        return dataset | {"image_column": table.file_column}
    if dataset["type"] == "list_file":
        if table.template == "{}":
            return dataset
        dataset |= {"type": "csv", "delimiter": " ", "header": False}
    dataset["path_column"] = table.file_column
    return dataset | ({"path_template": table.template} if table.template != "{}" else {})


def _add_table(
    download: bw.Download, guess: bw.Guess, split: str, table: ImageTable, submitted: list[Heading]
) -> None:
    hints, train = download.hints, guess.datasets.get("train", {})
    if "label_column" in train and (split == "test" or isinstance(table.file_column, str)):
        labels, why = _as_in_training(table, train["label_column"]), "as in training"
        target = train.get("target", "class")
    else:
        folders = {part for it in download.folders(*IMAGES) for part in it.split("/") if part}
        classes = {*folders, *hints.classes, *map(str, submitted)}
        labels, why = columns.label_columns(table, hints, submitted, classes)
        target = "class"
        if len(labels) == 1:
            target = hints.target or columns.target_of(table, labels[0])
    dataset = guess.datasets[split] = _files_of(download, table)
    if dataset["type"] != "list_file":
        dataset["label_column"] = labels[0] if len(labels) == 1 else labels or False
        dataset |= {"target": target} if labels and target != "class" else {}
    files = table.root + table.template.replace("{}", f"<{_named([table.file_column])}>")
    kind = ", a vector of floats in that order" if len(labels) > 1 else _TARGETS[target]
    said = f"the label is {_named(labels)} ({why}){kind}" if labels else "no labels"
    guess.notes.append(f"{split}: {table.file} names the files {files}; {said}.")
    if split == "train":
        guess.group = columns.group_column(table)
        _divide(guess, table, dataset)


def _as_in_training(table: ImageTable, trained: Any) -> list[Heading]:
    """This table's spelling of the columns that training has its labels in."""
    wanted = [] if trained is False else trained if isinstance(trained, list) else [trained]
    found = [it if it in table.others else find_heading(str(it), table.others) for it in wanted]
    if (
        None in found
        and (usual := columns.usual_label(table.others))
        and columns.usual_label(wanted)
    ):
        raise bw.DataError(
            f"{table.file} has the column {usual!r}, but training has its labels in {trained!r}. "
            "Give the labels one name in all tables, or give init just the table for training."
        )
    return [] if None in found else [it for it in found if it is not None]


def _divide(guess: bw.Guess, table: ImageTable, dataset: dict[str, Any]) -> None:
    """Find the splits within one table: in a column, or in the folders of its files."""
    conditions: dict[str, Any]
    if name := columns.split_column(table):
        values = columns.splits_in(table, name)
        conditions = {split: it[0] if len(it) == 1 else it for split, it in values.items()}
    else:
        name = table.file_column
        tops = {it.partition("/")[0] if "/" in it else "" for it in table.columns[name]}
        # Of all texts, just those that start with "train/" lie from it up to "train0".
        conditions = {bw.split_of(it) or "": {"ge": f"{it}/", "lt": f"{it}0"} for it in tops}
        if len(conditions) < max(len(tops), 2) or "" in conditions or isinstance(name, int):
            return
        dataset["keep"] = [name, *filter(None, [guess.group])]
        name = f"{name}_column" if name in ("path", "image") else name
    if len(conditions) > 1 and "train" in conditions:
        guess.split_rows = {split: {str(name): it} for split, it in conditions.items()}
        guess.notes.append(f"The column {name!r} tells each row's split.")


def _named(headings: list[Heading]) -> str:
    return ", ".join(f"column {it}" if isinstance(it, int) else repr(it) for it in headings)
