"""Tell which of a table's other columns hold the labels, the splits and the groups."""

import re
from collections import Counter
from collections.abc import Collection

import batchwright as bw
from batchwright.plugins.recognisers.cells import Heading, find_heading
from batchwright.plugins.recognisers.file_columns import ImageTable
from batchwright.storage.lines import LABEL_COLUMNS

_FEWEST_TO_JUDGE = 10
_GROUP = re.compile(r"(patient|subject|participant|lesion|video|study)[ _]?(id)?", re.IGNORECASE)
_FLAG = re.compile(r"(is|in)[ _]?[a-z]+([ _](image|set))?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def label_columns(
    table: ImageTable, hints: bw.Hints, submitted: Collection[Heading], classes: set[str]
) -> tuple[list[Heading], str]:
    """The columns of labels, if there are any, and why. `classes` are likely names of classes."""
    others = [it for it in table.others if it not in (split_column(table), group_column(table))]
    if given := hints.label_column:
        by_text = {str(it): it for it in table.columns}
        wanted = [given] if given in by_text else given.split(",")
        if absent := next((it for it in wanted if it not in by_text), None):
            advice = bw.suggest(absent, others)
            raise bw.DataError(f"--label: {table.file} has no column {absent!r}. {advice}")
        return [by_text[it] for it in wanted], "as given"
    if hints.label == "none":
        return [], ""
    if asked := [it for it in others if it in submitted]:
        return asked, "as the sample submission has it"
    if (usual := usual_label(others)) is not None:
        return [usual], "by its name"
    if len(alike := [it for it in others if {*table.columns[it]} <= classes]) == 1:
        return alike, "as its values name folders or classes"
    folders = {it.replace("\\", "/").rpartition("/")[0] for it in table.columns[table.file_column]}
    may_be_folders = sum(not bw.split_of(it.rpartition("/")[2]) for it in folders) > 1
    if len(others) > 1 or (
        may_be_folders and not (others and table.dataset["type"] == "list_file")
    ):
        options = [f"--label with one or several of {bw.some_of(others, 20)}"] * bool(others)
        options += ["--label folders"] * may_be_folders
        raise bw.UnclearLabelsError(
            f"{table.file}: cannot tell where the labels are. Pass {'; '.join(options)}; or "
            "--label none."
        )
    return others, "the only other column"


def usual_label(headings: list[Heading]) -> Heading | None:
    return next(filter(None, (find_heading(it, headings) for it in LABEL_COLUMNS)), None)


def target_of(table: ImageTable, column: Heading) -> str:
    values = table.columns[column]
    counts = Counter(filter(None, values))
    if all(map(_NUMBER.fullmatch, counts)) and any(float(it) % 1 for it in counts):
        return "number"
    if table.dataset["type"] == "jsonl" and all(it.startswith("[") for it in counts):
        return "multi_label"
    where = f"{table.file}: the column {column!r}"
    if len(values) >= _FEWEST_TO_JUDGE and len(counts) > 0.9 * len(values):
        raise bw.DataError(
            f"{where} has a different value in almost every row, so it may hold no classes. Pass "
            "--label with another column, --label none, or --target class, number or multi_label."
        )
    words = Counter(word for it in counts for word in set(it.split()))
    joined = [it for it in counts if " " in it and all(words[word] > 1 for word in it.split())]
    if any(word in counts for it in joined for word in it.split()):
        raise bw.UnclearLabelsError(
            f"{where} has values such as {joined[0]!r}, which may be one class or several. Pass "
            "--target class or --target multi_label."
        )
    return "class"


def split_column(table: ImageTable) -> Heading | None:
    return next((it for it in table.others if splits_in(table, it)), None)


def splits_in(table: ImageTable, name: Heading) -> dict[str, list[str]]:
    """The values of each split, in a column of split names or in a flag such as `is_valid`."""
    values = sorted(set(table.columns[name])) if isinstance(name, str) else []
    meanings = {it.lower(): bw.split_of(it) for it in values}
    if _FLAG.fullmatch(str(name)) and (flagged := bw.split_of(str(name))) and len(values) > 1:
        other = "test" if flagged == "train" else "train"
        meanings = {"true": flagged, "1": flagged, "false": other, "0": other}
    splits: dict[str, list[str]] = {}
    for value in values:
        splits.setdefault(meanings.get(value.lower()) or "", []).append(value)
    return splits if "train" in splits and "" not in splits else {}


def group_column(table: ImageTable) -> str | None:
    """Rows of one patient in both training and validation would flatter the score."""
    for name in filter(_GROUP.fullmatch, map(str, table.others)):
        if _FEWEST_TO_JUDGE <= len(set(table.columns[name])) < len(table):
            return name
    return None
