"""What disks and servers have in common: statuses, errors, and many requests at once."""

import errno
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import ModuleType

from batchwright.data import activity
from batchwright.data.reading_pool import reading_pool
from batchwright.errors import DataError, ServerError
from batchwright.storage import disk, remote
from batchwright.storage.status import Status

_FILES_WORTH_LISTING = 32
# What a mounted network file system gives when its server is away.
_UNREACHABLE = (errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH)


def backend_of(location: str) -> ModuleType:
    return remote if "://" in location else disk


def reads_side_by_side(location: str) -> bool:
    """Whether it is on a server that is best sent many requests at once."""
    return "://" in location and not remote.is_ssh(location)


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(location, error) from error


def unreadable(location: str, error: OSError) -> DataError:
    cause = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
    if isinstance(error, ConnectionError) or error.errno in _UNREACHABLE:
        return ServerError(f"cannot read {location}: {cause}. Check the server, and run again.")
    return DataError(f"cannot read {location}: {cause}. Check the path and its storage.")


def map_over[Result](
    function: Callable[[str], Result], locations: Sequence[str]
) -> Iterator[Result]:
    if len(locations) < 2 or not reads_side_by_side(locations[0]):
        yield from map(function, locations)
        return
    with reading_pool(remote.CONCURRENT_READS) as pool:
        results = pool.map(function, locations)
        for location in locations:
            activity.note_sample(location)
            yield next(results)


def status_of(location: str) -> Status:
    """Of a file that is not inside an archive."""
    with reading(location):
        status: Status = backend_of(location).status(location)
    if status.size is None:
        raise DataError(f"the server of {location} does not give its size. Download it first.")
    return status


def statuses_of(locations: Sequence[str]) -> list[Status]:
    folders = Counter(it.rpartition("/")[0] for it in locations if it.startswith("s3://"))
    found: dict[str, Status] = {}
    for folder in (folder for folder, count in folders.items() if count > _FILES_WORTH_LISTING):
        with suppress(OSError):  # One may be allowed to read, but not to list.
            found |= remote.statuses_in(folder)
    rest = [location for location in locations if location not in found]
    found |= zip(rest, map_over(status_of, rest), strict=True)
    return [found[location] for location in locations]
