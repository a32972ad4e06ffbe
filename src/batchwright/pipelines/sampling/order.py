"""An epoch's order, and the jobs that tell the plan which items make up which steps."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import joined_ranges
from batchwright.data.episodes import ByClass
from batchwright.errors import DataError, PluginError, SpecError, explain
from batchwright.pipelines.sampling.by_class import by_class_of, checksum_with, listed_in
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.layout import Layout
from batchwright.pipelines.sampling.pools import Pools
from batchwright.pipelines.sampling.position import training_epoch
from batchwright.pipelines.system.machine import Placement
from batchwright.pipelines.system.torch_modes import without_torch_modes
from batchwright.specs.randomness import generator, stream_key
from batchwright.specs.recipes import Recipe
from batchwright.specs.spec import DistributedSpec


@dataclass(frozen=True, slots=True)
class Job:
    """A job of one or more steps. With the plan, it is all that a worker needs."""

    epoch: int
    """The epoch that random draws are keyed by."""
    items: Integers
    positions: Integers
    """Each item's place in the epoch's order."""
    steps: list[list[int]]
    """For each step, the edges in `items` of what is collated together."""
    stacked: bool = False
    """Whether a step is several episodes along a leading axis."""
    excluded: frozenset[int] = field(default_factory=frozenset)
    """Rows that failed and are being skipped."""
    listed: NDArray[np.object_] | None = None
    """Each item's examples, if the sampler lists them."""
    training_epoch: int = 0
    """The epoch that stages are told. It moves on even if every epoch draws the same."""
    pools: Pools | None = None

    def single_steps(self) -> list["Job"]:
        return [
            replace(
                self,
                items=self.items[edges[0] : edges[-1]],
                positions=self.positions[edges[0] : edges[-1]],
                steps=[[edge - edges[0] for edge in edges]],
                listed=None if self.listed is None else self.listed[edges[0] : edges[-1]],
            )
            for edges in self.steps
        ]


@dataclass(frozen=True)
class Order:
    items: Integers
    edges: Integers | None
    """Where each of the sampler's own batches starts, if it made any."""
    listed: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.items) if self.edges is None else len(self.edges) - 1

    def followed_by(self, more: "Order") -> "Order":
        items = np.concatenate([self.items, more.items])
        if self.edges is None or more.edges is None:
            return Order(items, None)
        edges = np.concatenate([self.edges, more.edges[1:] + self.edges[-1]])
        if self.listed is None or more.listed is None:
            return Order(items, edges)
        return Order(items, edges, np.concatenate([self.listed, more.listed]))

    def digest(self) -> str:
        checksum = zlib.crc32(self.items.astype("<i8", copy=False).data)
        return f"{checksum_with(self.listed, checksum):08x}"


@dataclass(frozen=True)
class Schedule:
    """One rank's part of one epoch, from some point on."""

    epoch: int
    draw_epoch: int
    order: Order
    layout: Layout
    stacked: bool
    training_epoch: int
    pool_size: int

    def __len__(self) -> int:
        return self.layout.steps

    @property
    def items_per_step(self) -> float:
        return self.layout.batch_size * len(self.order.items) / len(self.order)

    def job(self, steps: Sequence[int]) -> Job:
        firsts, counts = self.layout.spans(np.asarray(steps))
        positions = joined_ranges(firsts, counts, self.layout.spacing) % len(self.order)
        edges = [0, *np.cumsum(counts).tolist()]
        if self.order.edges is None:
            groups = list(map(list, pairwise(edges)))
        else:
            starts = self.order.edges[positions]
            lengths = self.order.edges[positions + 1] - starts
            positions, inner = joined_ranges(starts, lengths), [0, *np.cumsum(lengths).tolist()]
            groups = [inner[first : last + 1] for first, last in pairwise(edges)]
        items, listed = self.order.items[positions], self.order.listed
        listed = None if listed is None else listed[positions]
        return Job(
            self.draw_epoch,
            items,
            positions,
            groups,
            self.stacked,
            listed=listed,
            training_epoch=self.training_epoch,
            pools=Pools.around(positions, self.order.items, self.pool_size)
            if self.pool_size and len(positions)
            else None,
        )


class Scheduler:
    """Calls the sampler and shards what it gives, in the same way for every sampler."""

    def __init__(self, recipe: Recipe, index: Index) -> None:
        self._recipe, self._index, self._sampler = recipe, index, recipe.sampler
        self._recent: dict[int, Order] = {}
        self.is_fixed = bool(self._sampler.traits.fixed)
        self.pool_size = recipe.pool_size
        first, given = self.order(0), recipe.settings.batch_size
        self.first_digest = first.digest()
        self._stacked = first.edges is not None and recipe.is_episodic and given is not None
        self.batch_size = given or (1 if first.edges is None else None)
        self._units_per_step = (given or 1) if first.edges is None or self._stacked else 1
        own_size = given if first.edges is None or self._stacked else np.diff(first.edges).max()
        if given not in (None, own_size):
            raise SpecError(
                f"{self._sampler.place}: {self._sampler.name} makes its own batches, which are not "
                f"of {given}. Remove `batch_size`."
            )

    def on(self, index: Index) -> "Scheduler":
        """The same sampler on other samples."""
        return Scheduler(self._recipe, index)

    def schedule(self, epoch: int, start: int, placement: Placement) -> Schedule:
        settings = self._recipe.settings
        draw_epoch = 0 if self.is_fixed else epoch
        order, sharing = self.order(draw_epoch), settings.distributed
        remainder = sharing.remainder if isinstance(sharing, DistributedSpec) else "balance"
        total, can_draw_more = len(order), self._sampler.traits.draws_afresh and not self.is_fixed
        try:
            layout = Layout(
                total,
                start,
                self._units_per_step,
                placement,
                remainder,
                settings.drop_last,
                can_draw_more,
                in_turn=self._sampler.traits.ranks_take_turns,
            )
        except SpecError as error:
            raise SpecError(f"{self._recipe.place}: {error}") from None
        while len(order) < total + layout.extra:
            order = order.followed_by(
                self._checked(self._draw(epoch, f"sampler from {len(order)}"))
            )
        return Schedule(
            epoch, draw_epoch, order, layout, self._stacked, training_epoch(epoch), self.pool_size
        )

    def order(self, epoch: int) -> Order:
        epoch = 0 if self._sampler.traits.pure else epoch
        if (order := self._recent.get(epoch)) is None:
            self._recent = {}  # A large order is freed before the next is made.
            order = self._checked(self._draw(epoch))
            self._recent = {epoch: order}
        return order

    @cached_property
    def by_class(self) -> ByClass:
        return by_class_of(self._index)

    def _size(self) -> int:
        return len(self._index.by_class if self._recipe.is_episodic else self._index)

    def _rng_named(self, name: str) -> np.random.Generator:
        """A generator that is the same in every epoch."""
        return generator(stream_key(self._recipe.settings.seed, 0, f"sampler {name}"))

    @without_torch_modes
    def _draw(self, epoch: int, stream: str = "sampler") -> Any:
        index, component, episodic = self._index, self._sampler.func, self._recipe.is_episodic
        offered: dict[str, Callable[[], Any]] = {
            "size": self._size,
            "labels": lambda: np.arange(self._size()) if episodic else _read_only(index.labels),
            "classes": lambda: index.by_class.names if episodic else index.classes,
            "read_column": lambda: index.read_column,
            "by_class": lambda: None if index.labels is None else self.by_class,
            "blocks": lambda: None if episodic else index.blocks(),
            "epoch": lambda: epoch,
            "pipeline_batch_size": lambda: self._recipe.settings.batch_size or 1,
            "rng_named": lambda: self._rng_named,
        }
        inputs = {name: offered[role]() for name, role in component.inputs.items()}
        key = stream_key(self._recipe.settings.seed, epoch, stream)
        try:
            with self._sampler.seeding() as seed:
                return _listed(self._sampler(**inputs, **seed(key)))
        except Exception as error:
            kind = DataError if isinstance(error, DataError) else SpecError
            raise kind(f"{self._sampler.place}: {self._sampler.name}: {explain(error)}") from error

    def _checked(self, drawn: Any) -> Order:
        where = f"{self._sampler.place}: the sampler {self._sampler.name}"
        if not len(drawn):
            raise SpecError(f"{where} gave an empty epoch.")
        edges, listed = None, listed_in(drawn, where)
        if isinstance(drawn, np.ndarray) and drawn.ndim == 2:
            edges = np.arange(len(drawn) + 1) * drawn.shape[1]
            drawn = drawn.ravel()
        elif np.ndim(drawn[0]):
            edges = np.cumsum([0, *map(len, drawn)])
            drawn = np.concatenate(drawn)
        items = np.asarray(drawn)
        if edges is not None and not np.diff(edges).all():
            raise PluginError(f"{where} gave an empty batch.")
        if items.ndim != 1 or items.dtype.kind not in "iu":
            raise PluginError(f"{where} must give integers, or lists of them, not {items.dtype}.")
        if items.min() < 0 or items.max() >= self._size():
            wrong = items.min() if items.min() < 0 else items.max()
            raise PluginError(f"{where} gave the index {wrong}, outside 0 to {self._size() - 1}.")
        return Order(np.ascontiguousarray(items, np.int64), edges, listed)


def _listed(drawn: Any) -> Any:
    return np.asarray(drawn) if hasattr(drawn, "__array__") else list(drawn)


def _read_only(array: Integers | None) -> Integers | None:
    return None if array is None else np.broadcast_to(array, array.shape)
