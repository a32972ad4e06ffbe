"""Where every random number comes from: a key of (seed, epoch, stream, position, member)."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import same
from batchwright.data.draws import Draws
from batchwright.specs.held_generators import HeldGenerators

Randomness = Literal["none", "generator", "draws", "globals"]
"""What a component draws from: nothing, an `rng` of either kind, or the global generators."""

Seeding = AbstractContextManager[Callable[[int], dict[str, Any]]]
"""What `keyed` returns."""

PICKING = "pick"
"""The stream of the stage that picks an episode's examples."""

_SPARE_KEY = 0x9E3779B97F4A7C15  # No code of a user's is likely to seed with it.


def stream_key(seed: int, epoch: int, stream: int | str) -> int:
    digest = hashlib.blake2b(f"{seed}/{epoch}/{stream}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def sample_keys(
    seed: int, epoch: int, stream: int | str, positions: NDArray[Any], members: NDArray[Any]
) -> NDArray[np.uint64]:
    """A key per sample, from its item's position in the epoch and its place within its class."""
    from batchwright.kernels.hashing import keys_for

    keys: NDArray[np.uint64] = keys_for(
        np.array([stream_key(seed, epoch, stream)], np.uint64), positions, members
    )
    return keys


def generator(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key))


@contextmanager
def keyed(
    randomness: Randomness, holder: object = None
) -> Iterator[Callable[[int], dict[str, Any]]]:
    """Give a function that readies the next call for a key, and returns that call's `rng`.

    The generators that `holder` keeps are seeded too, and all are put back afterwards.
    """

    def ready(key: int) -> dict[str, Any]:
        if held:
            held.seed(key)
        if randomness == "globals":
            seed_globals(key)
        elif randomness != "none":
            is_draws = randomness == "draws"
            return {"rng": Draws(np.array([key], np.uint64)) if is_draws else generator(key)}
        return {}

    held = None if holder is None else HeldGenerators(holder)
    try:
        with borrowed_globals() if randomness == "globals" else nullcontext():
            yield ready
    finally:
        if held:
            held.restore()


class SeededOnDemand:
    """Reads a dataset as `keyed("globals")` would, but seeds only torch while that is enough.

    Seeding Python's and NumPy's generators takes longer than reading a small sample. If a read
    turns out to draw from either, it is repeated with them seeded, and so is every later one.
    """

    def __init__(self) -> None:
        self._needs_all: bool | None = None

    def __call__(self, read: Callable[[Seeding, slice], list[Any]], dataset: object) -> list[Any]:
        if not self._needs_all:
            with suppress(_DrewUnseeded):
                samples = read(_keyed_for_torch(dataset), slice(None))
                if self._needs_all is None:
                    # Code that puts a generator back after using it shows only in what it gives.
                    self._needs_all = _differ(
                        samples[:1], read(keyed("globals", dataset), slice(1))
                    )
                if not self._needs_all:
                    return samples
        self._needs_all = True
        return read(keyed("globals", dataset), slice(None))


class _DrewUnseeded(Exception):
    pass


def _differ(one: Any, other: Any) -> bool:
    with suppress(Exception):  # A user's objects may refuse to be compared.
        return not same(one, other)
    return True


@contextmanager
def _keyed_for_torch(holder: object) -> Iterator[Callable[[int], dict[str, Any]]]:
    from torch import default_generator

    def ready(key: int) -> dict[str, Any]:
        default_generator.manual_seed(key)
        return seed_held(key)

    def require_untouched() -> None:
        if (random.random(), np.random.random()) != first_draws:
            raise _DrewUnseeded

    with borrowed_globals(), keyed("none", holder) as seed_held:
        seed_globals(_SPARE_KEY)
        first_draws = random.random(), np.random.random()
        seed_globals(_SPARE_KEY)
        try:
            yield ready
        except Exception:
            require_untouched()
            raise
        require_untouched()


def seed_globals(key: int) -> None:
    import torch

    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])  # Two words would repeat Python's stream.
    torch.default_generator.manual_seed(key)


def global_states() -> tuple[Any, Any, Any]:
    import torch

    return random.getstate(), np.random.get_state(), torch.get_rng_state()


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Put the global generators back afterwards."""
    import torch

    states = global_states()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
