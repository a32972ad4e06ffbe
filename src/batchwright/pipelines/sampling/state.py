"""Saved state: a position, and enough about the data and the order to refuse the wrong pipeline.

Every format has the same keys, because `torch.distributed.checkpoint` reads only the keys that the
current state has, and fails on one that the checkpoint lacks. So `order` is a list in format 2:
the order's checksum, the sampler's `fixed`, and the rest of the position, relative to `epoch`.
"""

from collections.abc import Mapping
from typing import Any

from batchwright.errors import SpecError
from batchwright.pipelines.sampling.position import Position, TrainerEpoch

VERSION = 2

_MEANINGS = {
    "split": "the split",
    "samples": "the number of samples",
    "data": "the data (a checksum of its file names, labels and split)",
    "seed": "the seed",
    "sampler": "the sampler",
    "order": "the order (a checksum of the sampler's first epoch)",
    "fixed": "the sampler's `fixed`",
}
_ROWS_MOVED = (
    " If an earlier release saved it, rows may have moved between splits: fractions and folds are "
    "now stratified by all the labels. To resume, list each split's old rows in its `rows`."
)


def save(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    epoch, offset, epoch_after, within = position
    state = {"version": VERSION, "epoch": epoch, "offset": offset, **identity}
    trainer = [within.number, within.epoch - epoch, within.epoch + 1 - epoch] if within else []
    rest = [epoch_after - epoch, *trainer]
    state["order"] = [state["order"], state.pop("fixed"), *rest]
    return state


def restore(state: Any, identity: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or "version" not in state:
        raise SpecError("this is not a pipeline's state. Pass what pipeline.state_dict() returned.")
    if state["version"] == 1:
        state = _from_format_1(state, identity)
    if state["version"] != VERSION:
        raise SpecError(
            f"the state has version {state['version']!r}, and this release reads up to {VERSION}. "
            "Upgrade Batchwright."
        )
    position = None
    match state.get("epoch"), state.get("offset"), state.get("order"):
        case int(epoch), int(offset), [order, fixed, int(after)]:
            position = Position(epoch, offset, epoch + after)
        case int(epoch), int(offset), [order, fixed, int(after), int(count), int(first), int()]:
            position = Position(epoch, offset, epoch + after, TrainerEpoch(count, epoch + first))
    if position is None or not all(0 <= number < 2**62 for number in position[:3]):
        raise SpecError(
            "the state is damaged: its `epoch`, `offset` or `order` is not as a pipeline saves it. "
            "Use another checkpoint."
        )
    saved = {**state, "order": order, "fixed": fixed}
    differences = [
        f"{meaning} was {saved.get(key)!r} and is now {identity[key]!r}"
        for key, meaning in _MEANINGS.items()
        if saved.get(key) != identity[key]
    ]
    if differences:
        may_have_moved = identity["split"] and saved.get("data") != identity["data"]
        raise SpecError(
            f"the state is from another pipeline: {'; '.join(differences)}. Restore that, or start "
            f"a whole epoch with set_epoch({epoch})." + _ROWS_MOVED * bool(may_have_moved)
        )
    return position


def _from_format_1(state: Mapping[str, Any], identity: Mapping[str, Any]) -> dict[str, Any]:
    """It knew of one pass and no trainer, and did not record `fixed`."""
    return {**state, "version": 2, "order": [state.get("order"), identity["fixed"], 1]}
