"""Datasets with one sample per row: CSV, lists, JSON Lines, Parquet and tables in memory."""

from batchwright.plugins.datasets.tables.components import (
    batchwright_dataset,
    csv,
    jsonl,
    list_file,
    parquet,
    table,
)

__all__ = ["batchwright_dataset", "csv", "jsonl", "list_file", "parquet", "table"]
