"""Read and list files on a disk, in an object store, or inside archives on either.

A location is a string: `/data/a.png`, `s3://bucket/a.png` or `/data/images.zip/cats/a.png`.
"""

from batchwright.storage.archives import walk_tar
from batchwright.storage.backends import reads_side_by_side
from batchwright.storage.encoded_files import EncodedFiles
from batchwright.storage.files import (
    exists,
    identities,
    is_archive,
    join,
    list_folders,
    missing,
    parent,
    read_bytes,
    read_each,
    read_text,
    recheck_archives,
    versions,
)
from batchwright.storage.indexes import kept_indexes, kept_summary
from batchwright.storage.patterns import expand
from batchwright.storage.ranges import open_file, read_range, read_ranges
from batchwright.storage.versioning import Version, digest_of_files, require_unchanged, version

__all__ = [
    "EncodedFiles",
    "Version",
    "digest_of_files",
    "exists",
    "expand",
    "identities",
    "is_archive",
    "join",
    "kept_indexes",
    "kept_summary",
    "list_folders",
    "missing",
    "open_file",
    "parent",
    "read_bytes",
    "read_each",
    "read_range",
    "read_ranges",
    "read_text",
    "reads_side_by_side",
    "recheck_archives",
    "require_unchanged",
    "version",
    "versions",
    "walk_tar",
]
