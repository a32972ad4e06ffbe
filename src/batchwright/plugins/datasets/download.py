"""Fetch a file so that its name only ever holds the whole, checked contents."""

import hashlib
import os
import sys
import uuid
from pathlib import Path

import batchwright as bw
from batchwright.storage.retrying import with_retries

_TIMEOUT_SECONDS = 60
_MOST_BYTES = 1 << 28


def fetch(url: str, target: str, md5: str) -> None:
    from urllib.request import urlopen  # `storage` would need fsspec and aiohttp for this.

    def request() -> bytes:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read(_MOST_BYTES))

    if os.path.exists(target):
        return
    if not url.startswith(("https://", "http://")) or "://" in target:
        raise bw.SpecError(
            f"cannot download {url} to {target}: give an http(s) URL and a local folder."
        )
    print(f"batchwright: downloading {os.path.basename(target)}", file=sys.stderr)
    partial = Path(f"{target}.{uuid.uuid4().hex}.part")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        data = with_retries(url, request)
        if (found := hashlib.md5(data, usedforsecurity=False).hexdigest()) != md5:
            raise OSError(f"its checksum is {found}, not {md5}")
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise bw.DataError(
            f"cannot download {url}: {error}. Try again, or save the file as {target} yourself."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()
