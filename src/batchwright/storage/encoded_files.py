"""Whole files as a column of encoded bytes."""

from typing import Any

from batchwright.data.column import digest_of
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.storage.files import read_each
from batchwright.storage.versioning import digest_of_files


class EncodedFiles(Encoded):
    """The contents of the file that each row names."""

    def __init__(self, paths: Texts, block_sizes: Any = None) -> None:
        """With `block_sizes`, files on a server are read ahead and kept, a block at a time."""
        is_remote = block_sizes is not None and any("://" in path for path in paths[:1])
        super().__init__([len(paths)] if block_sizes is None else block_sizes, is_remote=is_remote)
        self._paths = paths

    def read_block(self, block: int, rows: Any) -> list[bytes]:
        return list(read_each(self._paths[self.edges[block] + rows].tolist()))

    def digest(self) -> bytes:
        return digest_of(self._paths.digest(), digest_of_files(self._paths))
