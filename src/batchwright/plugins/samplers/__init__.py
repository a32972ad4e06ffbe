"""The built-in samplers."""

from batchwright.plugins.samplers.blocks import block_shuffle
from batchwright.plugins.samplers.buckets import bucketed
from batchwright.plugins.samplers.episodes import episodic
from batchwright.plugins.samplers.items import pk, random, sequential, subset_random, weighted
from batchwright.plugins.samplers.listed import replay
from batchwright.plugins.samplers.mixtures import mixture

__all__ = [
    "block_shuffle",
    "bucketed",
    "episodic",
    "mixture",
    "pk",
    "random",
    "replay",
    "sequential",
    "subset_random",
    "weighted",
]
