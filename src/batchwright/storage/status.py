"""What a disk or a server says about a file."""

from typing import NamedTuple


class Status(NamedTuple):
    size: int
    mark: str
    """A time of writing, an ETag or a hash. It may be empty."""
    nonce: str = ""
    """Random, where `mark` may outlast a rewrite. Then no later run takes the file for the same."""
    inode: tuple[int, int, int] | None = None
    """On a disk: its number, its time of change, and a hash of its mode, owner and links."""
