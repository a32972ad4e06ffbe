"""One file that the user named."""

import batchwright as bw
from batchwright.plugins.recognisers.tables import TABLES


def arrays(download: bw.Download) -> bw.Guess | None:
    if len(download.named) != 1 or not download.files(".npz", ".npy"):
        return None
    path = download.location(download.named[0])
    return bw.Guess("a file of arrays", {"train": {"type": "arrays", "path": path}})


def table_alone(download: bw.Download) -> bw.Guess | None:
    """Its images were not found beside it, so its dataset finds them or says what is missing."""
    if len(download.named) != 1 or not download.files(*TABLES):
        return None
    path, hints = download.location(download.named[0]), download.hints
    kind = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl"}.get(path.lower().rpartition(".")[2])
    label = {"label_column": hints.label_column or False} if hints.label and kind else {}
    dataset = {"type": kind or "list_file", "path": path, **label}
    return bw.Guess("a list of files", {"train": dataset})
