"""What each worker is busy with, kept so that a hang or a crash can be given a name."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIZE = 1024
_ROW, _STAGE, _SAMPLE = slice(0, 8), slice(8, 256), slice(256, SIZE)


class _Current(threading.local):
    slot: memoryview | None = None


_current = _Current()


@contextmanager
def recorded_in(slot: memoryview) -> Iterator[None]:
    _current.slot = slot
    try:
        yield
    finally:
        note_stage("")
        _current.slot = None


def note_stage(name: str) -> None:
    if (slot := _current.slot) is not None:
        slot[:] = bytes(SIZE)
        _note(_STAGE, name)


def row_noter() -> Callable[[int], None]:
    """Give a function that notes a dataset's row. Naming it would take as long as a quick read."""
    slot = _current.slot or memoryview(bytearray(SIZE))
    cell, name = slot[_ROW].cast("q"), slot[_SAMPLE]

    def note(row: int) -> None:
        cell[0], name[0] = row + 1, 0

    return note


def note_sample(name: str) -> None:
    _note(_SAMPLE, name)


def _note(part: slice, text: str) -> None:
    if (slot := _current.slot) is not None:
        size = part.stop - part.start
        slot[part] = text.encode(errors="replace")[-size:].ljust(size, b"\0")


def read(slot: memoryview, name_of: Callable[[int], str]) -> str:
    """Give a phrase such as " in stage scale on a.png", or nothing for an idle worker."""
    stage, sample = (
        bytes(slot[part]).partition(b"\0")[0].decode(errors="replace") for part in (_STAGE, _SAMPLE)
    )
    if not sample and (row := slot[_ROW].cast("q")[0] - 1) >= 0:
        sample = name_of(row)
    return (f" in stage {stage}" if stage else "") + (f" on {sample}" if sample else "")
