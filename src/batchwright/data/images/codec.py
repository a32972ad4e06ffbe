"""A form in which images stay encoded, in a cache and in a batch, until they are drawn."""

from abc import abstractmethod

import numpy as np

from batchwright.data.buffers import Allocator
from batchwright.data.forms import Form, Packed
from batchwright.data.images import coded
from batchwright.data.images.boxes import Box
from batchwright.data.images.column import Images, _trusted


class Codec(Form):
    """A way to encode uint8 images. Subclass it as a frozen dataclass, and give it `sizes` too."""

    reads_late = True

    @abstractmethod
    def encode(self, images: Images) -> Packed:
        """Each value's shape starts with the image's height, width and channels."""

    @abstractmethod
    def decode(self, packed: Packed, box: Box) -> Images:
        """A box of each value. Call `packed.fetch`, if it is set, for the bytes that are read."""

    def round_trip(self, images: Images) -> Images:
        """The images as they are once encoded and decoded. Only what is drawn is ever decoded."""
        images.require_uint8()
        return self.unpack(self.encode(images))

    def pack(self, column: Images, allocate: Allocator) -> Packed:
        values = {}
        for owner, rows, places in coded.sources(column._own_table(), column._owners):
            memory, starts, shapes, fetch = owner.part(places)
            stops = starts + self.sizes(shapes)
            if fetch:
                fetch(starts, stops)
            for row, start, stop, shape in zip(rows, starts, stops, shapes, strict=True):
                values[row] = memory[start:stop], shape
        parts, shapes = zip(*(values[row] for row in range(len(column))), strict=True)
        return Packed.of(parts, shapes, allocate)

    def unpack(self, packed: Packed) -> Images:
        starts = np.array(packed.starts, np.int64)  # A copy, whose address no other owner has.
        shapes = np.broadcast_to(packed.shapes, (len(starts), packed.shapes.shape[-1]))
        stops = starts + self.sizes(shapes)
        if (shapes[:, :3] < 1).any() or (starts < 0).any() or (stops > len(packed.memory)).any():
            raise ValueError(f"the images must lie within the {len(packed.memory)} bytes of memory")
        owner = coded.Coded(self, packed._replace(starts=starts, shapes=shapes))
        return _trusted(np.zeros_like(starts), owner.table(), (owner,))
