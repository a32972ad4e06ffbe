"""Put batches where the model is. Pixels travel as integers and become floats on the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from batchwright.data.images import Images
from batchwright.errors import SpecError, explain
from batchwright.pipelines.ops.containers import map_leaves
from batchwright.specs.spec import LoaderSpec


class Destination:
    """A device, or pinned memory. It is made at the start of a pass, on the trainer's thread."""

    def __init__(self, device: torch.device | None) -> None:
        if device is not None and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.device = device
        self._is_cuda = device is not None and device.type == "cuda"
        self._gpu = torch.cuda.current_device() if device is None else device.index
        self._levels: dict[Any, torch.Tensor] = {}

    @classmethod
    def of(cls, loader: LoaderSpec) -> "Destination | None":
        if loader.device is not None and (device := torch.device(loader.device)).type != "cpu":
            return cls(device)
        return cls(None) if loader.pin_memory and torch.cuda.is_available() else None

    @contextmanager
    def _copying(self, may_read_device: bool) -> Iterator[None]:
        """Work on a stream beside the trainer's, and leave only when that work is done."""
        if self.device is not None and not self._is_cuda:
            yield
            return
        # A new thread's current device is 0. Pinning there, or going back to its stream, would
        # open a context on that GPU for every rank.
        with torch.cuda.device(self._gpu):
            if self.device is None:
                yield
                return
            side = _side_stream(self.device)
            if may_read_device:  # Such tensors may still be in the making on the current stream.
                side.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(side):
                yield
                done = torch.cuda.Event(blocking=True)
                done.record()
            done.synchronize()

    def convert(self, images: Images) -> torch.Tensor:
        """The bits of `images.array()`: a table lookup cannot round differently."""
        if images.dtype.kind == "f":  # They would travel no lighter.
            return torch.from_numpy(images.array()).to(self.device)
        key = images.conversion, images.channels[0]
        if (levels := self._levels.get(key)) is None:
            levels = self._levels[key] = torch.from_numpy(images.level_table()).to(self.device)
        staging = torch.empty(
            len(images),
            *images.shapes[0],
            dtype=getattr(torch, images.dtype.name),
            pin_memory=self._is_cuda,
        )
        images.packed(lambda _: staging.numpy().reshape(-1).view("u1"))
        pixels = staging.to(self.device, non_blocking=self._is_cuda).permute(0, 3, 1, 2)
        first = torch.arange(
            0, levels.numel(), levels.shape[1], dtype=torch.int32, device=self.device
        )
        slots = (pixels.int() if images.dtype.itemsize > 1 else pixels) + first.view(-1, 1, 1)
        floats = levels.reshape(-1).index_select(0, slots.reshape(-1)).view(pixels.shape)
        images.erase_from(floats)
        return floats

    def send_each(
        self, batches: Iterator[Any], count: int, may_read_device: bool = True
    ) -> Iterator[Any]:
        """Make and copy the batches on the side stream, and give each once it has arrived."""
        for _ in range(count):
            with self._copying(may_read_device):
                batch = self._send(next(batches))
            yield batch

    def _send(self, batch: Any) -> Any:
        move = _call("pin_memory") if self.device is None else _call("to", self.device)
        return map_leaves(move, batch)

    def hand_over(self, batch: Any) -> Any:
        """Keep the allocator from reusing a batch while the trainer's stream still reads it."""
        if self._is_cuda:
            map_leaves(partial(_record, torch.cuda.current_stream(self.device)), batch)
        return batch


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes, because the allocator keeps a pool of memory for each stream."""
    return torch.cuda.Stream(device)


def check_device(loader: LoaderSpec, place: str) -> None:
    try:
        device = torch.device(loader.device or "cpu")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise RuntimeError(f"this machine has {torch.cuda.device_count()} CUDA devices")
        if device.type != "cuda":  # Touching CUDA here would break launchers that fork later.
            torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = explain(error).splitlines()[0]
        raise SpecError(
            f"{place}: cannot use loader.device {loader.device!r} ({reason}). Change it."
        ) from error


def _call(method: str, *arguments: Any) -> Callable[[Any], Any]:
    """Call a method of tensors, and of a user's own batch class that has one of that name."""
    return lambda leaf: getattr(leaf, method)(*arguments) if _has(leaf, method) else leaf


def _record(stream: torch.cuda.Stream, leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        if leaf.is_cuda:
            leaf.record_stream(stream)
    elif _has(leaf, "record_stream"):
        leaf.record_stream(stream)
    elif _has(leaf, "to"):  # It moved its own tensors.
        map_leaves(partial(_record, stream), getattr(leaf, "__dict__", None))
    return leaf


def _has(leaf: Any, method: str) -> bool:
    return callable(getattr(type(leaf), method, None))
