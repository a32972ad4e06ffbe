"""Call any transform on one item, whether it is written for a sample, a batch or class sizes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from batchwright.data.batches import EXAMPLES, Rows, to_batch, to_samples, with_images
from batchwright.data.draws import Draws
from batchwright.data.images import Images
from batchwright.data.stacking import stack
from batchwright.errors import DataError, PluginError
from batchwright.specs.randomness import Seeding
from batchwright.specs.traits import Traits


class Callee(Protocol):
    """What it takes to call a component."""

    name: str
    function: Callable[..., Any]
    traits: Traits
    takes_rng: bool


def call_transform(component: Callee, item: Any, /, **arguments: Any) -> Any:
    traits = component.traits
    if component.takes_rng:
        rng = arguments.get("rng") or np.random.default_rng()
        if (traits.whole_batch or traits.picks) and not isinstance(rng, Draws):
            rng = Draws.from_generator(rng, 1)
        arguments["rng"] = rng
    is_class = isinstance(item, Mapping) and EXAMPLES in item
    if traits.picks:
        return pick_loaded(component, [item], np.zeros(1, np.int64), arguments)[0]
    if is_class and traits.per_image:
        examples = [call_transform(component, example, **arguments) for example in item[EXAMPLES]]
        return {**item, EXAMPLES: examples}
    if traits.whole_batch:
        return to_samples(call_on_batch(component, [item], arguments))[0]
    if (result := component.function(item, **arguments)) is None:
        raise PluginError("it returned None. Return the sample")
    return result


def call_each(
    function: Callable[..., Any],
    inputs: Iterable[Any],
    keys: Any,
    seeding: Seeding,
    on_sample: Callable[[int], None] | None = None,
) -> list[Any]:
    """Call a user's code on one input at a time, each with its own key."""
    import torch

    results, threads = [], torch.get_num_threads()
    torch.set_num_threads(1)  # As in a worker: the order of a parallel sum changes its last bits.
    try:
        with seeding as ready:
            for at, (given, key) in enumerate(zip(inputs, keys.tolist(), strict=True)):
                if on_sample:
                    on_sample(at)
                results.append(function(given, **ready(key)))
    finally:
        torch.set_num_threads(threads)
    return results


def call_on_batch(component: Callee, rows: Rows, arguments: Mapping[str, Any]) -> Rows:
    batch = with_images(rows)
    if component.traits.needs == "pixels" and isinstance(batch, dict):
        field = arguments.get("field", "image")
        batch = {**batch, field: Images.of(batch[field])}
    result: Rows = component.function(batch, **arguments)
    if not isinstance(result, dict | list):
        raise PluginError(f"{component.name} returned {type(result).__name__}, not the batch")
    return result


def pick_loaded(
    component: Callee, items: list[Any], episodes: Any, arguments: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Call a picking stage on classes that hold their examples, and stack what it picks."""
    if not all(isinstance(item, Mapping) and EXAMPLES in item for item in items):
        raise DataError(f"{component.name} needs a class with its {EXAMPLES!r}; load them first")
    classes = {
        "class": [item.get("class") for item in items],
        "size": np.array([len(item[EXAMPLES]) for item in items]),
        "episode": episodes,
    }
    results = [{key: value for key, value in it.items() if key != EXAMPLES} for it in items]
    for pick in component.function(classes, **arguments):
        for result, item, members in zip(results, items, pick.members, strict=True):
            # A class that gives none still needs the shape of one.
            examples = [item[EXAMPLES][member] for member in members] or item[EXAMPLES][:1]
            for name, source in pick.fields.items():
                result[name] = stack([it[source] for it in examples], source)[: len(members)]
    return results


def call_collate(component: Callee, samples: Any, /, **arguments: Any) -> Any:
    if component.takes_rng:
        arguments.setdefault("rng", np.random.default_rng())
    return component.function(
        to_batch(samples) if component.traits.whole_batch else samples, **arguments
    )
