"""Check a component the way that Batchwright checks its own.

from batchwright.testing import check

def test_solarize():
    check(solarize, {"threshold": 100})
"""

import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from batchwright import compiled
from batchwright.data.batches import EXAMPLES, Sample, kind_of, same, to_samples
from batchwright.data.episodes import ByClass
from batchwright.data.samples import own_copy
from batchwright.errors import PluginError, explain
from batchwright.followers.group import Followers
from batchwright.followers.kind import Follower
from batchwright.specs.binding import Binder
from batchwright.specs.components import Component
from batchwright.specs.documents.loading import load
from batchwright.specs.randomness import (
    borrowed_globals,
    generator,
    global_states,
    keyed,
    seed_globals,
    stream_key,
)
from batchwright.specs.stages import Stage

__all__ = ["check", "example_samples"]

_REPEATS = 8


def example_samples(kind: str | None = "pixels", count: int = 6) -> list[Sample]:
    """Samples with a noisy 32 x 40 colour `image`, as "pixels" or as a "tensor", and a `label`."""
    images: Any = np.random.default_rng(0).integers(256, size=(count, 32, 40, 3), dtype=np.uint8)
    if kind == "tensor":
        images = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255
    return [{"image": image, "label": at % 2} for at, image in enumerate(images)]


def check(
    component: Component,
    arguments: Mapping[str, Any] | None = None,
    samples: list[Any] | None = None,
    followers: Mapping[str, Follower] | None = None,
) -> None:
    """Raise `PluginError` if a component of any kind breaks its contract.

    `arguments` are as in a spec. A transform or collate is tried on `samples`, which default to
    `example_samples`, and `followers` gives the kinds of their other fields. It checks the
    arguments, pickling, determinism, the declared traits, and that the input is left unchanged.
    """
    stage = _bound(component, arguments or {})
    if followers:
        _require(component.takes_followers, stage, "it takes no `followers`")
        stage = stage.with_arguments(followers=Followers({**followers}))
    copy = _through_pickle(
        stage, stage, "it cannot be pickled; define it at the top level of a module"
    )
    if samples is None:
        samples = example_samples(
            "tensor" if component.kind == "collate" else component.traits.needs
        )
    with borrowed_globals(), compiled.checked():
        for given in _inputs(component, samples):
            result = _check_calls(stage, copy, given)
            gives = component.traits.gives
            _require(
                not gives or kind_of(result[stage.field]) == gives,
                stage,
                f"it does not give {gives}, as it declares",
            )
        if (
            component.kind == "transform"
            and component.traits.whole_batch
            and not stage.traits.may_use_global_generators
        ):
            _check_batching(stage, samples)


def _breach(stage: Stage, fault: str) -> PluginError:
    return PluginError(f"{stage.func.kind} {stage.name}: {fault}.")


def _require(holds: bool, stage: Stage, fault: str) -> None:
    if not holds:
        raise _breach(stage, fault)


def _bound(component: Component, arguments: Mapping[str, Any]) -> Stage:
    binder = Binder(document := load({**arguments}))
    binder.bind(component.kind, {**document.data, "type": component}, ())
    document.raise_faults()
    stage = binder.stages[()]
    untyped = [
        name for name, field in component.model.model_fields.items() if field.annotation is Any
    ]
    _require(not untyped, stage, f"annotate {', '.join(untyped)}, so that specs can be checked")
    try:
        component.model.model_json_schema()
    except Exception as error:
        raise _breach(stage, f"its arguments have no JSON Schema ({explain(error)})") from error
    return stage


def _through_pickle(value: Any, stage: Stage, fault: str) -> Any:
    try:
        return pickle.loads(pickle.dumps(value))
    except Exception as error:
        raise _breach(stage, f"{fault} ({explain(error)})") from error


def _inputs(component: Component, samples: list[Any]) -> list[Any]:
    if component.kind != "transform":
        return [{"collate": samples, "sampler": np.arange(120) % 12}.get(component.kind)]
    is_on_classes = component.traits.picks and EXAMPLES not in samples[0]
    return [{"class": "a", EXAMPLES: samples}] if is_on_classes else samples


def _caller(stage: Stage, given: Any, key: int) -> Callable[[], Any]:
    component = stage.func
    extra: dict[str, Any] = {"rng": generator(key)} if component.takes_rng else {}
    if component.kind == "dataset":
        return lambda: _contents(stage)
    if component.kind == "follower":
        return stage
    if component.kind != "sampler":
        return lambda: stage(given, **extra)
    offered = {
        "size": len(given),
        "labels": given,
        "classes": [str(label) for label in range(len(given))],
        "read_column": lambda _: given + 1.0,
        "epoch": 0,
        "pipeline_batch_size": 4,
        "blocks": None,
        "rng_named": lambda name: generator(stream_key(key, 0, name)),
        "by_class": ByClass(
            [str(label) for label in range(len(given))],
            np.full(len(given), 20),
            np.arange(20 * len(given)),
            lambda _, rows: given.repeat(20)[rows],
        ),
    }
    return lambda: _indices(
        stage,
        stage(**{name: offered[role] for name, role in component.inputs.items()}, **extra),
        len(given),
    )


def _contents(stage: Stage) -> list[Any]:
    dataset = _through_pickle(stage(), stage, "the dataset that it returns cannot be pickled")
    _require(len(dataset) > 0, stage, "the dataset is empty")
    labels = getattr(dataset, "labels", None)
    _require(
        labels is None or len(labels) == len(dataset),
        stage,
        "`labels` must have one entry per sample",
    )
    return [own_copy(dataset[row]) for row in {0, len(dataset) // 2, len(dataset) - 1}]


def _indices(stage: Stage, drawn: Any, size: int) -> list[Any]:
    units = [np.asarray(unit) for unit in drawn]
    are_valid = all(
        unit.dtype.kind in "iu" and ((unit >= 0) & (unit < size)).all() for unit in units
    )
    _require(
        bool(units) and are_valid,
        stage,
        "it must give indices from 0 to size - 1, or lists of them",
    )
    return units


def _check_calls(stage: Stage, copy: Stage, given: Any) -> Any:
    original = deepcopy(given)
    may_use_globals = stage.traits.may_use_global_generators
    claim = "is marked pure" if stage.traits.pure else "takes rng"
    for key in range(_REPEATS):
        results = []
        for turn, tried in enumerate((stage, copy)):
            seed_globals(key if may_use_globals else 2 * key + turn)
            before, own = global_states(), deepcopy(original)
            with keyed("none", tried.holder) as seed_held:
                seed_held(key)
                results.append(_caller(tried, own, key)())
            _require(same(own, original), stage, "it changes its input; return a changed copy")
            _require(
                may_use_globals or same(before, global_states()),
                stage,
                f"it {claim}, but draws from a global generator",
            )
        cause = "it gives different results for the same input and seed"
        _require(
            same(*results), stage, cause if may_use_globals else f"it {claim}, but {cause[3:]}"
        )
    _through_pickle(results[0], stage, "its result cannot be pickled")
    return results[0]


def _check_batching(stage: Stage, samples: list[Any]) -> None:
    keys = np.arange(len(samples), dtype=np.uint64)

    def run(rows: slice) -> list[Any]:
        return to_samples(stage.run(deepcopy(samples[rows]), keys[rows]))

    alone = [run(slice(at, at + 1))[0] for at in range(len(samples))]
    _require(
        same(run(slice(None)), alone), stage, "a sample's result depends on the others in its batch"
    )
