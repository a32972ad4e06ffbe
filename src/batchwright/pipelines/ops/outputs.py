"""What running a job gives: a list of these, in the order in which the user must meet them."""

from typing import Any, NamedTuple

from batchwright.errors import BatchwrightError
from batchwright.pipelines.ops.chunk import Chunk, Op
from batchwright.pipelines.sampling.order import Job


class Collated(NamedTuple):
    batches: list[Any]
    is_sent: bool = False
    """Whether they are already on the device that the spec names."""


class Skipped(NamedTuple):
    sample: str
    reason: str


class Failed(NamedTuple):
    job: Job
    error: BatchwrightError


Output = Chunk | Collated | Skipped | Failed


def attempt(op: Op, given: Chunk | Failed) -> Chunk | Failed:
    if isinstance(given, Failed):
        return given
    try:
        return op(given)
    except BatchwrightError as error:
        return Failed(given.job, error)
