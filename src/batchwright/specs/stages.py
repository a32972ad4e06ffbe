"""Components with their arguments bound, singly and as the lists that nesting stages hold."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, GetPydanticSchema

from batchwright.data.batches import Batch, Rows, to_samples, with_images, without
from batchwright.data.draws import Draws
from batchwright.data.partners import PARTNERS
from batchwright.errors import BatchwrightError, PluginError, explain
from batchwright.specs.calling import call_each, call_on_batch
from batchwright.specs.components import Component
from batchwright.specs.randomness import Seeding, keyed
from batchwright.specs.spec import ComponentSpec, fields_of
from batchwright.specs.traits import Traits


class Stage(partial[Any]):
    """A component with its validated arguments bound."""

    func: Component
    place: str = ""
    """Where the spec names it."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """From Python 3.14 on, a `partial` that a class holds would become its method."""
        return self

    @property
    def name(self) -> str:
        return self.func.name

    @property
    def field(self) -> str:
        return str(self.keywords.get("field", "image"))

    @property
    def source(self) -> str | None:
        """The field that its argument `source` names, which the trait `reads` overrides."""
        return source if isinstance(source := self.keywords.get("source"), str) else None

    @property
    def root(self) -> str:
        """The folder at which the names of the files that it reads start, if there is one."""
        return str(self.traits.reads_under or self.keywords.get("root") or "")

    @cached_property
    def traits(self) -> Traits:
        return self.current_traits()

    def current_traits(self) -> Traits:
        """The component's, as its arguments and the stages inside it change them."""
        refine = self.func.refine
        own = replace(self.func.traits, **refine(self.keywords)) if refine else self.func.traits
        if own.fixed is None:
            own = replace(own, fixed=self.keywords.get("fixed") is True)
        if own.by_epoch or own.pool:
            own = replace(own, pure=False)
        return own.around([stage.traits for inner in self.nested for stage in inner.stages])

    @cached_property
    def nested(self) -> list["Stages"]:
        found: list[Stages] = []
        if self.func.traits.nests:
            _map_lists(self.keywords, lambda inner: found.append(inner) or inner)  # type: ignore[func-returns-value]
        return found

    def run(self, rows: Rows, keys: Any, on_sample: Callable[[int], None] | None = None) -> Rows:
        """Apply a transform to samples, each of which draws by its own key."""
        if not self.func.is_batched:
            return call_each(self, to_samples(rows), keys, self.seeding(), on_sample)
        extra = {"rng": Draws(keys)} if self.func.takes_rng else {}
        result = call_on_batch(self.func, rows, self.keywords | extra)
        columns = result.values() if isinstance(result, dict) else [result]
        if any(len(column) != len(keys) for column in columns):
            raise PluginError("it must give each field one entry per sample")
        return result

    @property
    def holder(self) -> object:
        """What may hold generators to seed. Threads would share them, so their stages have none."""
        is_on_samples = self.func.kind != "sampler" and not self.traits.releases_gil
        may_draw = self.traits.may_use_global_generators or (is_on_samples and not self.traits.pure)
        return (self.func.function, self.keywords) if may_draw else None

    def seeding(self) -> Seeding:
        return keyed(self.func.randomness, self.holder)

    def walk(self) -> Iterator["Stage"]:
        """This stage and all those inside it."""
        yield self
        for inner in self.nested:
            for stage in inner.stages:
                yield from stage.walk()

    def with_arguments(self, **arguments: Any) -> "Stage":
        changed = Stage(self.func, **self.keywords | arguments)
        changed.place = self.place
        return changed

    def with_nested(self, change: Callable[["Stages"], "Stages"]) -> "Stage":
        return self.with_arguments(**_map_lists(self.keywords, change)) if self.nested else self

    def in_epoch(self, epoch: int) -> "Stage":
        """The stage with those in it that are `by_epoch` told the epoch."""
        if not self.traits.by_epoch:
            return self
        stage = self.with_nested(
            lambda inner: replace(inner, stages=tuple(it.in_epoch(epoch) for it in inner.stages))
        )
        return stage.with_arguments(epoch=epoch) if self.func.traits.by_epoch else stage

    def with_classes(self, classes: list[str] | None) -> "Stage":
        """Fill in an argument `classes` that the spec has left open."""
        is_open = self.keywords.get("classes", ()) is None
        return self.with_arguments(classes=classes) if is_open else self


class InnerStageError(BatchwrightError):
    """A stage inside another failed. The cause is its own error."""

    stage: Stage


@dataclass(frozen=True)
class Stages:
    """A list of stages inside another. Call it with a batch and that batch's `Draws`."""

    stages: tuple[Stage, ...]
    path: tuple[str | int, ...] = ()
    """Its keys within the outer stage, which keep its draws apart from those of the others."""

    def __call__(self, batch: Batch, rng: Draws) -> Batch:
        pools = {PARTNERS: batch[PARTNERS]} if PARTNERS in batch else {}
        batch = without(batch, PARTNERS)
        for at, stage in enumerate(self.stages):
            try:
                batch = batch | pools if stage.traits.pool else batch
                keys = rng.stream(zlib.crc32(f"{self.path} {at}".encode())).keys
                if isinstance(result := with_images(stage.run(batch, keys)), list):
                    raise PluginError("inside another stage it must return samples that are dicts")
                batch = without(result, PARTNERS)
            except InnerStageError:
                raise
            except Exception as error:
                failure = InnerStageError(f"{stage.place}: stage {stage.name}: {explain(error)}")
                failure.stage = stage
                raise failure from error
        return batch | pools


def _map_lists(value: Any, change: Callable[[Stages], Stages]) -> Any:
    if isinstance(value, Stages):
        return change(value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_map_lists(fields_of(value), change))
    if isinstance(value, dict):
        return {key: _map_lists(part, change) for key, part in value.items()}
    return [_map_lists(part, change) for part in value] if isinstance(value, list) else value


class TransformSpec(ComponentSpec):
    """A transform's name, and its arguments as further keys."""


@dataclass(frozen=True)
class Unbound:
    """Nested stages as the spec gives them, until they are looked up."""

    given: TransformSpec | list[TransformSpec]


_GIVEN = Annotated[TransformSpec | list[TransformSpec], AfterValidator(Unbound)]
Nested = Annotated[Stages, GetPydanticSchema(lambda _, make: make(_GIVEN))]
"""The type of an argument that is a stage or a list of stages. It arrives as `Stages`."""
