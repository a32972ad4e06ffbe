"""The errors that Batchwright raises, and the phrases that their messages share."""

import difflib
import heapq
import re
from collections.abc import Iterable, Sequence

_MOST_LINES = 16
_LONGEST_MESSAGE, _LONGEST_LINE, _LONGEST_NAME = 4000, 1000, 200
_MOST_COMPARED = 100
# What a terminal would obey or reorder rather than show, and the bytes of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")


class BatchwrightError(Exception):
    """Base class of every error that Batchwright raises on purpose. Its text is `printable`."""

    def __str__(self) -> str:
        return printable(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class SpecError(BatchwrightError):
    """The spec, or the way that the pipeline is being run, is wrong."""


class DataError(BatchwrightError):
    """The data is missing, broken, or not what the spec needs."""


class ServerError(DataError):
    """The server that holds the data is busy, failing or out of reach. No sample is to blame."""


class PluginError(BatchwrightError):
    """A plugin failed to load or broke its contract."""


def printable(message: str) -> str:
    """A few lines of plain text. The middle goes, as the place comes first and the remedy last."""
    message = message.rstrip("\n")  # torch ends a worker's traceback with one.
    lines = message.split("\n", _MOST_LINES)
    if len(lines) > _MOST_LINES:
        left_out = message.count("\n") + 1 - (_MOST_LINES - 1)
        lines[-3:] = f"[{left_out:,} more lines]", message.rpartition("\n")[2]
    limit = min(_LONGEST_LINE, _LONGEST_MESSAGE // len(lines))
    return "\n".join(_one_line(line, limit) for line in lines)


def _one_line(text: str, limit: int) -> str:
    if len(text) > 4 * limit:  # So that the searches take no longer for more text.
        text = text[: 2 * limit] + text[-2 * limit :]
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _URL_PASSWORD.sub(r"\1***@", text))
    kept = (limit - len("[...]")) // 2
    return text if len(text) <= limit else f"{text[:kept]}[...]{text[-kept:]}"


def some_of(names: Sequence[object], limit: int = 5) -> str:
    """List the first few names and count the rest."""
    shown = ", ".join(_one_line(str(name), _LONGEST_NAME) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def nearest(wrong: object, valid: Iterable[str]) -> str | None:
    if len(word := str(wrong).lower()) > _LONGEST_NAME:
        return None
    by_lower_case = {name.lower(): name for name in valid}
    # difflib is slow, so it sees only the names that share the most runs of three letters.
    runs = {word[start : start + 3] for start in range(max(len(word) - 2, 1))}
    likely = heapq.nlargest(
        _MOST_COMPARED,
        by_lower_case,
        key=lambda name: (sum(map(name.__contains__, runs)), -abs(len(name) - len(word))),
    )
    close = difflib.get_close_matches(word, likely, n=1)
    return by_lower_case[close[0]] if close else None


def suggest(wrong: object, valid: Iterable[object]) -> str:
    """Offer the nearest valid name, or else all of them."""
    names = sorted({str(name) for name in valid})
    if close := nearest(wrong, names):
        return f"Did you mean {close!r}?"
    return f"Choose from: {some_of(names, 30)}." if names else "There is nothing to choose from."


def explain(error: BaseException) -> str:
    """Give an error's message, with its type when that adds something."""
    if isinstance(error, BatchwrightError) or type(error) is ValueError:
        return printable(str(error))
    return printable(f"{type(error).__name__}: {error}")
