"""The user's folder for what has been learnt about files. It may be deleted at any time."""

import os
from functools import cache

from batchwright.storage.folder_store import FolderStore


def index_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("BATCHWRIGHT_INDEX_DIR") or f"{caches}/batchwright/indexes"


def index_store() -> FolderStore | None:
    """None if the folder cannot be made."""
    return _store_in(os.path.abspath(index_folder()))


@cache
def _store_in(folder: str) -> FolderStore | None:
    try:
        return FolderStore(folder, b"indexes")
    except OSError:
        return None
