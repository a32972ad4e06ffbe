"""The components, and the hook that gives `table` what is passed as `dataset=`."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, WithJsonSchema

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path, existing
from batchwright.plugins.datasets.tables.reader import Target, read_table
from batchwright.plugins.datasets.tables.source import TableSource
from batchwright.plugins.datasets.tables.text import CellFormat, CsvFile, ListFile
from batchwright.storage.lines import read_json
from batchwright.storage.split_files import is_json, labelled_images

if TYPE_CHECKING:
    from batchwright.plugins.datasets.tables.arrow.source import ArrowSource

NameOrNumber = NonNegativeInt | str
NamedColumn = str | Literal[False] | None
NumberType = Literal["float32", "float64", "int64", "uint64"]
Data = Annotated[object, WithJsonSchema({"not": {}, "title": "a Python object"})]

PARQUET_ENDINGS = (".parquet", ".pq")
JSONL_ENDINGS = (".jsonl", ".ndjson")


@bw.dataset
def csv(
    *,
    path: bw.Location,
    root: bw.Location | None = None,
    path_column: NameOrNumber | None = None,
    path_template: str = "{}",
    label_column: NameOrNumber | list[NameOrNumber] | Literal[False] | None = None,
    target: Target = "class",
    label_separator: Annotated[str, Field(min_length=1)] = " ",
    classes: list[str] | None = None,
    keep: list[str] | None = None,
    numbers: list[str] | dict[str, NumberType] | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: int | float | Literal["nan"] | None = None,
    header: bool | None = None,
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None,
    encoding: str | None = None,
) -> bw.Table:
    """A table with one sample per row. Columns go by name, or by number from 0.

    By default the files are in a column such as `filename` and the labels in one such as `label`;
    `label_column: false` means no labels. `path_template`, such as `{label}/{}.jpg`, builds each
    path below `root` from the row. `target: multi_label` splits the label at `label_separator`
    into a 0/1 vector; `target: number`, or a list of label columns, gives float32.
    The other columns, or those in `keep`, become text fields exactly as written.
    Those in `numbers` become float32, or the types that it maps them to. `missing` stands for
    their empty cells, and `decimal` settles a number such as 1,234.
    """
    types = numbers if isinstance(numbers, dict) else dict.fromkeys(numbers or (), "float32")
    cells = CellFormat(path_template, label_separator, types, decimal, missing)
    names = [] if path_column is None else [path_column]
    source = partial(CsvFile, path, names, header, delimiter, encoding, cells)
    return read_table(source, root, path_column, label_column, target, classes, keep)


@bw.dataset
def list_file(
    *,
    path: bw.Location,
    root: bw.Location | None = None,
    classes: list[str] | None = None,
    encoding: str | None = None,
) -> bw.Table:
    """A path and a label on each line, apart by a tab or spaces; or only paths.

    Relative paths start at `root`, by default the list's folder. Integer labels stay as written.
    A `.json` file has the lists `image_names`, `image_labels` and `label_names`.
    """
    if not is_json(path):
        return read_table(partial(ListFile, path, encoding, classes or ()), root, classes=classes)
    files, names = labelled_images(path, read_json(path, encoding))
    paths = bw.Texts.of(map(clean_path, files), f"{root or bw.storage.parent(path)}/")
    remedy = "Set `root` to the folder that holds the images."
    paths = existing(paths, lambda row: f"{path}: image_names:{row}", remedy)
    return bw.Table({"path": paths, "label": names}, classes)


@bw.dataset
def parquet(
    *,
    path: bw.Location | list[bw.Location],
    root: bw.Location | None = None,
    image_column: NamedColumn = None,
    label_column: NamedColumn | list[str] = None,
    target: Target = "class",
    classes: list[str] | None = None,
    keep: list[str] | None = None,
) -> bw.Table:
    """Parquet files, named by braces, a glob, a folder or a list, with one sample per row.

    `image_column` holds bytes, Hugging Face images, or paths that start at `root`, by default
    the file's folder. It and `label_column` are found by their types and usual names; false means
    none. Hugging Face's class names keep their order. The other columns, or those in `keep`,
    become fields of their own types.
    """
    source = partial(open_parquet, path)
    return read_table(source, root, image_column, label_column, target, classes, keep)


@bw.dataset
def jsonl(
    *,
    path: bw.Location | list[bw.Location],
    root: bw.Location | None = None,
    image_column: NamedColumn = None,
    label_column: NamedColumn | list[str] = None,
    target: Target = "class",
    classes: list[str] | None = None,
    keep: list[str] | None = None,
    encoding: str | None = None,
) -> bw.Table:
    """JSON Lines with one object for each sample, such as Hugging Face's `metadata.jsonl`.

    The keys are the columns, and the other arguments are those of `parquet`.
    """
    source = partial(_open_jsonl, path, encoding)
    return read_table(source, root, image_column, label_column, target, classes, keep)


@bw.dataset
def table(
    *,
    data: Data = None,
    root: bw.Location | None = None,
    image_column: NamedColumn = None,
    label_column: NamedColumn | list[str] = None,
    target: Target = "class",
    classes: list[str] | None = None,
    keep: list[str] | None = None,
) -> bw.Table:
    """A pandas DataFrame, an Arrow table or a Hugging Face Dataset, from `build(dataset=...)`.

    The other arguments are those of `parquet`. `root` is by default the working directory.
    """
    if not _is_table(data):
        given = "" if data is None else f", not {type(data).__name__}"
        raise bw.SpecError(
            f"`table` needs a DataFrame, an Arrow table or a Hugging Face Dataset{given}. Pass one "
            "from Python, as registry.build(spec, dataset=...)."
        )
    if _is_formatted(data):
        raise bw.SpecError(
            "this Dataset has a format or a transform, which `table` would not apply. Pass "
            "dataset.with_format(None), or remove `table` from the spec to get what it gives."
        )
    source = partial(_open_object, data)
    return read_table(source, root, image_column, label_column, target, classes, keep)


@bw.hookimpl
def batchwright_dataset(data: Any, spec: Any) -> partial[Any] | None:
    if _is_a(data, "datasets", "DatasetDict"):
        raise bw.SpecError(
            f"this is a DatasetDict of {bw.some_of(list(data))}. Pass one of its splits."
        )
    if spec.dataset and spec.dataset.type in ("table", "batchwright:table", table):
        return partial(table, data=data)
    loads = [it for it in spec.transforms if str(it.type).split(":")[-1].startswith("load_")]
    # A Dataset decodes its own images, so stages that load none expect what it gives.
    if not _is_table(data) or _is_formatted(data) or (_is_hugging_face(data) and not loads):
        return None
    return partial(table, data=data, root=getattr(loads[0], "root", None) if loads else None)


def open_parquet(path: str | list[str]) -> "ArrowSource":
    from batchwright.plugins.datasets.tables.arrow.parquet import ParquetFiles

    return ParquetFiles([path] if isinstance(path, str) else path, PARQUET_ENDINGS)


def _open_jsonl(path: str | list[str], encoding: str | None) -> TableSource:
    from batchwright.plugins.datasets.tables.arrow.json_lines import JsonLines

    return JsonLines(bw.storage.expand(path, JSONL_ENDINGS), encoding)


def _open_object(data: Any) -> TableSource:
    from batchwright.plugins.datasets.tables.arrow import in_memory

    if _is_hugging_face(data):
        return in_memory.from_hugging_face(data)
    is_frame = _is_a(data, "pandas", "DataFrame")
    return in_memory.from_pandas(data) if is_frame else in_memory.from_arrow(data)


def _is_table(data: Any) -> bool:
    is_arrow = hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "schema")
    return is_arrow or _is_hugging_face(data) or _is_a(data, "pandas", "DataFrame")


def _is_hugging_face(data: Any) -> bool:
    return _is_a(data, "datasets", "Dataset") and hasattr(type(data), "cache_files")


def _is_formatted(data: Any) -> bool:
    if not _is_hugging_face(data):
        return False
    is_overridden = type(data).__getitem__ is not sys.modules["datasets"].Dataset.__getitem__
    has_all = set(data.format["columns"]) == set(data.column_names)
    return is_overridden or bool(data.format["type"]) or not has_all


def _is_a(data: Any, module: str, name: str) -> bool:
    """Without importing the library. A user's own module may have its name."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(data, kind)
