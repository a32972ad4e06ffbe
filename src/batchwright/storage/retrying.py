"""Ask a server again after a failure that may pass, and wait for one that is busy."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from batchwright.data.reading_pool import pause
from batchwright.errors import DataError, explain, printable

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 0.1
PATIENCE_SECONDS = 600

_LONGEST_PAUSE_SECONDS = 30
_REPORTED_SECONDS = 5
_BUSY = (429, 503)

_log = logging.getLogger("batchwright")
_jitter = random.SystemRandom()  # The global generator belongs to the user's stages.


def with_retries[Result](url: str, request: Callable[[], Result]) -> Result:
    """A lasting failure of the server, as against one of this file, is a `ConnectionError`."""
    deadline, backoff, failures = time.monotonic() + PATIENCE_SECONDS, FIRST_PAUSE_SECONDS, 0
    while True:
        try:
            return request()
        except Exception as error:  # Each back end has its own types.
            status, headers = _answer_in(error)
            _raise_if_final(error, status)
            # Ranks that were turned away together must not all come back together.
            seconds = _retry_after(headers) + backoff * _jitter.uniform(1, 1.5)
            if status not in _BUSY and (failures := failures + 1) == ATTEMPTS:
                raise ConnectionError(f"{explain(error)} (tried {ATTEMPTS} times)") from error
            if time.monotonic() + seconds > deadline:
                raise ConnectionError(
                    f"the server stays busy (HTTP {status}) for over {PATIENCE_SECONDS} seconds"
                ) from error
        if seconds >= _REPORTED_SECONDS:
            _log.warning("the server of %s is busy; waiting %.0f s", printable(url), seconds)
        pause(seconds)
        backoff = min(2 * backoff, _LONGEST_PAUSE_SECONDS)


def _raise_if_final(error: Exception, status: int | None) -> None:
    if status in (401, 403) or (status and isinstance(error, PermissionError)):
        raise ConnectionError(f"the server refuses access (HTTP {status})") from error
    if isinstance(error, DataError | FileNotFoundError | IsADirectoryError | PermissionError):
        raise error
    if status in (404, 410):
        raise FileNotFoundError(f"there is no such file (HTTP {status})") from error


def _answer_in(error: BaseException | None) -> tuple[int | None, Mapping[str, str]]:
    """The HTTP status and headers behind an error of aiohttp, httpx or botocore."""
    if error is None:
        return None, {}
    answer: Any = getattr(error, "response", error)
    if isinstance(answer, dict) and (about := answer.get("ResponseMetadata")):
        return about.get("HTTPStatusCode"), about.get("HTTPHeaders", {})
    if status := getattr(answer, "status", None) or getattr(answer, "status_code", None):
        return status, getattr(answer, "headers", None) or {}
    return _answer_in(error.__cause__)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds either seconds or a date."""
    told = headers.get("retry-after", "").strip()
    with suppress(ValueError):
        return max(parsedate_to_datetime(told).timestamp() - time.time(), 0)
    return float(told) if told.replace(".", "", 1).isdecimal() else 0
