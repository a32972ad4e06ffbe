"""Files behind an fsspec URL, with the same functions as `disk`."""

import inspect
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

from batchwright.errors import DataError, explain
from batchwright.storage import disk
from batchwright.storage.retrying import with_retries
from batchwright.storage.status import Status

CONCURRENT_READS = 32

_CONTENT_MARKS = ("ETag", "etag", "generation", "blob_id", "xet_hash", "Content-MD5", "Digest")
_TIMES = ("Last-Modified", "LastModified", "mtime", "created")
_SETTLED_SECONDS = 60  # A time in whole seconds can hide a second write, and clocks differ.


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_ssh(url: str) -> bool:
    """Each thread would log in for itself, and servers refuse many logins at once."""
    return url.startswith(("sftp://", "ssh://"))


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    # Listings must be fresh. The SSH back end keeps none, and takes no such option.
    options: dict[str, Any] = {} if is_ssh(url) else {"use_listings_cache": False}
    if url.startswith("s3://"):  # The default pool of 10 connections would queue the reads.
        options["config_kwargs"] = {"max_pool_connections": CONCURRENT_READS}
        options["max_concurrency"] = 1  # With more, it asks for a file's size before each read.
        options |= fsspec.config.conf.get("s3", {})
    try:
        if is_http(url) and _retries_by_itself(fsspec.get_filesystem_class("http")):
            options["retries"] = 0  # They would multiply ours, and no interrupt ends their waits.
        return fsspec.core.url_to_fs(url, **options)  # type: ignore[no-any-return]
    except (ImportError, ValueError, TypeError) as error:
        remedy = "Install batchwright[s3]" if url.startswith("s3://") else "Check the URL"
        raise DataError(f"cannot open {url}: {explain(error)}. {remedy}.") from error


@cache
def _retries_by_itself(back_end: Any) -> bool:
    return "retries" in inspect.signature(back_end.__init__).parameters


def _call[Result](url: str, action: Callable[[Any, str], Result]) -> Result:
    def request() -> Result:
        system, path = _connect(url)
        try:
            return action(system, path)
        except FileNotFoundError as error:
            if is_http(url) and error.__cause__:  # fsspec says this whatever kept an answer away.
                raise error.__cause__ from None
            raise
        except Exception:
            if is_ssh(url):
                system.clear_instance_cache()  # It never reconnects by itself.
            raise

    return with_retries(url, request)


def read(url: str, start: int = 0, size: int = -1) -> bytes:
    if size < 0:
        return _call(url, lambda system, path: bytes(system.cat_file(path)))
    return _call(url, lambda system, path: _read_range(system, path, start, size)) if size else b""


def _read_range(system: Any, path: str, start: int, size: int) -> bytes:
    from fsspec import AbstractFileSystem

    # fsspec's own `cat_file` reads megabytes ahead. Its HTTP one would take the whole file for
    # the range, from a server that ignores ranges.
    is_general = getattr(system.cat_file, "__func__", None) is AbstractFileSystem.cat_file
    if not is_general and not is_http(path):
        return bytes(system.cat_file(path, start=start, end=start + size))
    with system.open(path, size=start + size, cache_type="none") as file:
        file.seek(start)
        try:
            return bytes(file.read(size))
        except ValueError as error:
            raise DataError(
                f"cannot read inside {path}: its server ignores Range requests. Download it first."
            ) from error


def status(url: str) -> Status:
    if url.startswith("file://"):
        return disk.status(url.removeprefix("file://"))
    ask = _hub_info if url.startswith("hf://") else lambda system, path: system.info(path)
    return _status_in(_call(url, ask))


def _hub_info(system: Any, path: str) -> dict[str, Any]:
    """The file's hash as it is now. The Hub's `info` answers from a listing that it keeps."""
    from huggingface_hub import get_hf_file_metadata

    about = get_hf_file_metadata(system.url(path), token=system.token)
    return {"size": about.size, "ETag": about.etag}


def statuses_in(folder: str) -> dict[str, Status]:
    """Those of the files in a folder on S3, a thousand to a request."""
    files = (it for it in _list(folder) if it["type"] == "file" and it.get("ETag"))
    return {f"{folder}/{it['name'].rpartition('/')[2]}": _status_in(it) for it in files}


def _status_in(info: dict[str, Any]) -> Status:
    if mark := next(filter(None, map(info.get, _CONTENT_MARKS)), None):
        return Status(info["size"], str(mark).strip('"'))
    written = next(filter(None, map(info.get, _TIMES)), "")
    return Status(info["size"], str(written), "" if _is_settled(written) else uuid.uuid4().hex)


def _is_settled(written: Any) -> bool:
    with suppress(ValueError, TypeError):
        moment = parsedate_to_datetime(written) if isinstance(written, str) else written
        seconds = moment.timestamp() if isinstance(moment, datetime) else float(moment)
        return seconds < time.time() - _SETTLED_SECONDS
    return False


def _kind(url: str) -> str | None:
    try:
        return _call(url, lambda system, path: str(system.info(path)["type"]))
    except FileNotFoundError:
        return None


def is_file(url: str) -> bool:
    return _kind(url) == "file"


def is_folder(url: str) -> bool:
    return _kind(url) == "directory"


def _afresh(system: Any) -> Any:
    """The Hub's back end keeps listings, whatever it is told."""
    system.dircache.clear()
    return system


def _list(folder: str) -> list[dict[str, Any]]:
    return _call(folder, lambda system, path: list(_afresh(system).ls(path, detail=True)))


def matching(pattern: str) -> list[str]:
    def search(system: Any, path: str) -> list[str]:
        start = pattern.removesuffix(path)
        found = _afresh(system).glob(path, detail=True)
        files = (name for name, info in found.items() if info["type"] == "file")
        return [start + name for name in files if not name.rpartition("/")[2].startswith(".")]

    return _call(pattern, search)


def names_in(url: str) -> list[str]:
    try:
        entries = _list(url)
    except OSError:
        if is_http(url):  # An index page only saves asking for each file.
            return []
        raise
    return [entry["name"].rpartition("/")[2] for entry in entries if entry["type"] == "file"]


def walk(url: str) -> list[str]:
    def relative(system: Any, path: str) -> list[str]:
        skip = len(path.rstrip("/")) + 1
        names = _afresh(system).find(path)
        return [name[skip:] for name in names if name[skip:] and name[-1] != "/"]

    return _call(url, relative)
