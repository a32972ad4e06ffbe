"""Datasets with one sample per row: CSV, lists, JSON Lines, Parquet and tables in memory."""

from batchwright.plugins.datasets.tables.cells import TextColumns, read_columns
from batchwright.plugins.datasets.tables.components import (
    batchwright_dataset,
    csv,
    jsonl,
    list_file,
    parquet,
    table,
)
from batchwright.plugins.datasets.tables.source import find_heading

__all__ = [
    "TextColumns",
    "batchwright_dataset",
    "csv",
    "find_heading",
    "jsonl",
    "list_file",
    "parquet",
    "read_columns",
    "table",
]
