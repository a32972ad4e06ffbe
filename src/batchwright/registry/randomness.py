"""Where every random number comes from: a key of (seed, epoch, stream, position, member)."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchwright.data.draws import Draws
from batchwright.registry.held_generators import HeldGenerators

Randomness = Literal["none", "generator", "draws", "globals"]
"""What a component draws from: nothing, an `rng` of either kind, or the global generators."""

Seeding = AbstractContextManager[Callable[[int], dict[str, Any]]]
"""What `keyed` returns."""

PICKING = "pick"
"""The stream of the stage that picks an episode's examples."""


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
