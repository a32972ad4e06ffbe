"""Components: functions whose signature is their schema, and the traits that they declare."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from typing import Any, Literal, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, create_model

from batchwright.errors import PluginError, explain
from batchwright.followers.group import Followers, Masks
from batchwright.followers.kind import Follower
from batchwright.specs import calling
from batchwright.specs.randomness import Randomness
from batchwright.specs.traits import Traits

Kind = Literal["dataset", "transform", "sampler", "collate", "follower"]
Refine = Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""From a component's arguments to the traits that depend on them."""

_SAMPLER_INPUTS = (
    "size",
    "labels",
    "classes",
    "read_column",
    "by_class",
    "epoch",
    "rng_named",
    "blocks",
    "pipeline_batch_size",
)


if sys.version_info >= (3, 14):  # An annotation may name what only a type checker imports.
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


@dataclass(frozen=True, kw_only=True)
class _Options(Traits):
    """The keywords of a decorator, for type checkers."""

    name: str | None = None
    model: type[BaseModel] | None = None
    refine: Refine | None = None


class Component:
    """A function that specs can name. It stays callable, on one sample at a time."""

    __qualname__: str

    def __init__(
        self,
        kind: Kind,
        function: Callable[..., Any],
        name: str | None = None,
        model: type[BaseModel] | None = None,
        refine: Refine | None = None,
        **traits: Any,
    ) -> None:
        update_wrapper(self, function, updated=() if inspect.isclass(function) else ("__dict__",))
        self.kind, self.function, self.name = kind, function, name or function.__name__
        self.refine = refine
        self._parameters = _signature(function).parameters
        self.takes_rng = "rng" in self._parameters
        self.takes_followers = "followers" in self._parameters and kind in ("transform", "collate")
        traits["may_use_global_generators"] = not (traits.get("pure") or self.takes_rng)
        self.traits, self._explicit_model = Traits(**traits), model
        # Read now, since the file may be edited while this code goes on running.
        self.source = None if self.traits.version is None else _source_of(function)
        if any(isinstance(traits.get(name), str) for name in ("libraries", "uses", "reads")):
            raise PluginError(f"{self.name} must give `libraries`, `uses` and `reads` as lists.")
        if self.traits.nests and not (self.traits.whole_batch and self.takes_rng):
            raise PluginError(f"{self.name} nests stages, so it needs whole_batch=True and rng.")
        if self.traits.pure and self.takes_rng and not (self.traits.nests or refine):
            raise PluginError(f"{self.name} takes rng, so it is not pure. Remove pure=True.")
        if self.traits.by_epoch and getattr(self._parameters.get("epoch"), "default", None) != 0:
            raise PluginError(f"{self.name} is by_epoch, so it needs a parameter `epoch: int = 0`.")
        if kind in ("transform", "collate") and not self.inputs:
            raise PluginError(f"{self.name} needs a first parameter for what it works on.")

    @property
    def randomness(self) -> Randomness:
        if not self.takes_rng:
            return "none" if self.traits.pure else "globals"
        by_key = self.kind == "transform" and (self.traits.whole_batch or self.traits.picks)
        return "draws" if by_key else "generator"

    @property
    def is_batched(self) -> bool:
        """Whether it is called once for many samples. Global generators are seeded for each."""
        return self.traits.whole_batch and self.randomness != "globals"

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The parameters that the pipeline fills, other than `rng`, and what goes into each."""
        leading = [
            name
            for name, parameter in self._parameters.items()
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            and parameter.default is parameter.empty
            and name not in ("rng", "followers")
        ]
        if self.kind == "sampler":
            named = {name: name for name in self._parameters if name in _SAMPLER_INPUTS}
            return dict(zip(leading, _SAMPLER_INPUTS[:2], strict=False)) | named
        return {} if self.kind == "dataset" else dict.fromkeys(leading[:1], "data")

    @cached_property
    def model(self) -> type[BaseModel]:
        """The pydantic model of the arguments that a spec gives."""
        if self._explicit_model:
            return self._explicit_model
        arguments = {
            name: parameter
            for name, parameter in self._parameters.items()
            if name not in (*self.inputs, "rng") and parameter.kind != parameter.VAR_POSITIONAL
        }
        if self.traits.by_epoch:
            del arguments["epoch"]
        if self.takes_followers:  # The pipeline fills it in. A spec may give the stage other masks.
            masks = arguments.pop("followers").replace(name="masks", annotation=Masks, default=None)
            arguments["masks"] = masks
        is_open = any(p.kind == p.VAR_KEYWORD for p in arguments.values())
        config = ConfigDict(
            extra="allow" if is_open else "forbid", allow_inf_nan=False, protected_namespaces=()
        )
        try:
            fields: dict[str, Any] = {
                name: (self._hint(p), ... if p.default is p.empty else p.default)
                for name, p in arguments.items()
                if p.kind != p.VAR_KEYWORD
            }
            return create_model(self.name, __config__=config, __doc__=self.__doc__, **fields)
        except Exception as error:
            raise PluginError(
                f"the signature of {self.name} is not a valid schema: {explain(error)}"
            ) from error

    def _hint(self, parameter: inspect.Parameter) -> Any:
        # One at a time, because the inputs may be annotated with names for type checkers only.
        if parameter.annotation is parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        scope = getattr(inspect.unwrap(self.function), "__globals__", {})
        return get_type_hints(holder, scope, include_extras=True)["it"]

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        if self.takes_followers and "followers" not in arguments:
            arguments["followers"] = Followers.of_masks(arguments.pop("masks", None))
        if self.kind == "transform":
            return calling.call_transform(self, *inputs, **arguments)
        if self.kind == "collate":
            return calling.call_collate(self, *inputs, **arguments)
        return self.function(*inputs, **arguments)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return str(self.__qualname__)
        rebuild = partial(Component, **vars(self.traits))
        return rebuild, (self.kind, self.function, self.name, self._explicit_model, self.refine)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


def _source_of(function: Callable[..., Any]) -> str | None:
    """None for a method or a callable object, whose results depend on more than its source."""
    try:
        return inspect.getsource(function) if inspect.isfunction(function) else None
    except (OSError, TypeError):
        return None


class _Decorator[**Options]:
    """Turns a function into a component: `@transform` or `@transform(pure=True)`."""

    def __init__(self, kind: Kind, _: Callable[Options, object]) -> None:
        self._kind = kind

    @overload
    def __call__(
        self, function: Callable[..., Any], /, *_: Options.args, **options: Options.kwargs
    ) -> Component: ...
    @overload
    def __call__(
        self, /, *_: Options.args, **options: Options.kwargs
    ) -> Callable[[Callable[..., Any]], Component]: ...
    def __call__(self, function: Any = None, /, *_: Any, **options: Any) -> Any:
        def make(function: Callable[..., Any]) -> Component:
            return Component(self._kind, function, **options)

        return make if function is None else make(function)


dataset = _Decorator("dataset", _Options)
transform = _Decorator("transform", _Options)
sampler = _Decorator("sampler", _Options)
collate = _Decorator("collate", _Options)


def follower(kind: type[Follower], name: str) -> Component:
    """Let specs name a kind of field, under the key `followers`."""
    return Component("follower", kind, name, kind, pure=True)
