"""Pickle an object for worker processes without giving each of them a copy of its arrays."""

import math
import mmap
import pickle
import uuid
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from batchwright.errors import SpecError, explain
from batchwright.pipelines.system.shared_memory import LargeBuffers, SharedFile, is_spawning

_SMALLEST_SHARED = 1 << 16
_ALIGNMENT = 64

_alive: "weakref.WeakValueDictionary[str, SharedPickle[Any]]" = weakref.WeakValueDictionary()


class SharedPickle[Contents]:
    """Unpickled where the original lives, it is the original: loaders clone their datapipes."""

    def __init__(self, contents: Contents, name: str | None = None) -> None:
        self.contents, self._name = contents, name or uuid.uuid4().hex
        self._file: SharedFile | None = None
        self._edges: list[tuple[int, int]] = []
        _alive[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        large = LargeBuffers(_SMALLEST_SHARED if is_spawning() else math.inf)
        try:
            payload = pickle.dumps(self.contents, 5, buffer_callback=large)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            if not is_spawning():
                return _unpack, (self._name, None, None, [])
            raise SpecError(
                f"the pipeline cannot be sent to a spawned worker ({explain(error)}). Define its "
                "dataset and components at the top level of a module, or start workers with fork."
            ) from error
        if large and not self._holds(large):
            self._store(large)
        sent = _beside_the_pipe(payload) if is_spawning() else payload
        return _unpack, (self._name, sent, self._file if large else None, self._edges)

    def release(self) -> None:
        self._file, self._edges = None, []

    def _holds(self, buffers: list[memoryview]) -> bool:
        if self._file is None or [len(b) for b in buffers] != [size for _, size in self._edges]:
            return False
        with mmap.mmap(self._file.descriptor, 0) as stored:
            return all(
                stored.find(buffer, start, start + size) == start
                for buffer, (start, size) in zip(buffers, self._edges, strict=True)
            )

    def _store(self, buffers: list[memoryview]) -> None:
        self._file, self._edges, start = SharedFile(), [], 0
        for buffer in buffers:
            self._file.write(buffer, start)
            self._edges.append((start, len(buffer)))
            start += len(buffer) + -len(buffer) % _ALIGNMENT


def _beside_the_pipe(payload: bytes) -> Any:
    """`Process.start` would wait for ever to write this to a child that hangs or dies early."""
    file = SharedFile()
    file.write(payload, 0)
    weakref.finalize(get_spawning_popen(), lambda: file.close())  # The lambda keeps it open.
    return DupFd(file.descriptor)


def _unpack(
    name: str, payload: Any, file: SharedFile | None, edges: list[tuple[int, int]]
) -> SharedPickle[Any]:
    if original := _alive.get(name):
        return original
    if payload is None:
        raise SpecError(
            "this pipeline's dataset or components could not be pickled. Build it anew."
        )
    if not isinstance(payload, bytes):
        with open(payload.detach(), "rb") as stream:
            payload = stream.read()
    buffers = []
    if file is not None:
        memory = memoryview(mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_COPY))
        buffers = [memory[start : start + size] for start, size in edges]
    return SharedPickle(pickle.loads(payload, buffers=buffers), name)
