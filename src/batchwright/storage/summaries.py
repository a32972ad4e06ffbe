"""Keep what is worked out from many files together, for the other ranks and for later runs."""

from collections.abc import Callable, Sequence

from batchwright.data.column import digest_of
from batchwright.storage.files import versions
from batchwright.storage.index_store import index_store


def kept_summary(locations: Sequence[str], kind: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. It is called again only once one of the files changes, comes or goes.

    `kind` must change with the format, and with any argument that `make` depends on. The files may
    lie inside archives.
    """
    statuses, store = versions(locations), index_store()
    if store is None or any(it and it.nonce for it in statuses):
        return make()
    key = digest_of(ascii((kind, locations, statuses)).encode())
    if (data := store.get([key])[0]) is None:
        with store.turn(key, True):
            if (data := store.get([key])[0]) is None:
                store.put([key], [data := make()])
    return data
