"""The keys of a spec, as pydantic models."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    GetPydanticSchema,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    ValidationInfo,
    create_model,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from batchwright.followers.coordinates import Boxes, Keypoints
from batchwright.followers.group import Masks
from batchwright.specs.split_names import SPLIT_WORDS, Role

Remainder = Literal["balance", "pad", "drop", "uneven"]


def resolve(location: str, base: str) -> str:
    """Expand `~` and `${VAR}`, and start a relative path at `base`. `$${` is a plain `${`."""

    def variable(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        if not os.environ.get(match[1]):
            raise ValueError(f"the environment variable {match[1]} is not set. Set it first")
        return os.environ[match[1]]

    location = os.path.expanduser(re.sub(r"\$\$\{|\$\{(\w+)\}", variable, location))
    if "://" in location:
        return location.rstrip("/")
    return os.path.abspath(os.path.join(base, location.replace("\\", "/")))


def escape(location: str) -> str:
    """Keep `resolve` from taking part of a real name for a variable."""
    return location.replace("${", "$${")


def _resolve_in_spec(location: str, info: ValidationInfo) -> str:
    return resolve(location, info.context["base"]) if info.context else location


Location = Annotated[
    str,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    AfterValidator(_resolve_in_spec),
]
"""The type of an argument that is a path or a URL. It arrives expanded and absolute."""


def fields_of(model: BaseModel) -> dict[str, Any]:
    return dict(iter(model))  # `dict(model)` would call a field that is named `keys`.


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ComponentSpec(BaseModel):
    """A component's name, and its arguments as further keys."""

    model_config = ConfigDict(extra="allow")

    type: str | SkipJsonSchema[Callable[..., Any]]
    """A registered name; or, from Python, a component or any other callable."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) or callable(value) else value


NestedDataset = Annotated[Callable[[], Any], GetPydanticSchema(lambda _, make: make(ComponentSpec))]
"""The type of an argument that is itself a dataset's spec. Calling it opens that dataset."""


class LoaderSpec(_Strict):
    """How to run."""

    workers: Literal["auto"] | Annotated[int, Field(ge=0, le=1024)] = "auto"
    """Threads or processes, as the stages require; 0 runs inline."""
    prefetch: Annotated[int, Field(ge=1, le=1024)] = 2
    """Finished jobs that may wait, beyond the one that each worker is on."""
    pin_memory: bool = False
    device: str | None = None
    """Deliver tensors on this device, such as `cuda`."""
    timeout: PositiveFloat | None = None
    """Seconds to wait for a batch."""
    on_error: Literal["raise", "skip"] = "raise"
    max_skipped: NonNegativeInt = 100
    """Samples that a rank may skip in one epoch."""
    multiprocessing_context: Literal["fork", "spawn", "forkserver"] | None = None
    """Use processes, and start them this way."""
    persistent_workers: bool = False
    """Keep processes between passes, where a change to your dataset or code does not reach them."""


class CacheSpec(_Strict):
    dir: Location | None = None
    """A folder that ranks and later runs share. Without it the cache is in memory."""
    max_size: Annotated[ByteSize, Field(le=2**45)] | None = None
    """Bytes, or text such as `8GB`: for the folder, or without one for the machine's memory."""
    memory: Annotated[ByteSize, Field(le=2**45)] | None = None
    """The machine's memory in front of a folder. By default a quarter of it."""
    dataset: StrictBool | Annotated[str, Field(min_length=1)] = False
    """Your dataset object gives the same sample every time. Text is its name and version."""


class DistributedSpec(_Strict):
    remainder: Remainder = "balance"


Value = StrictBool | int | float | str
Values = Value | Annotated[list[Value], Field(min_length=1)]


class _Bounds(_Strict):
    lt: int | float | str | None = None
    le: int | float | str | None = None
    gt: int | float | str | None = None
    ge: int | float | str | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(value is None for value in fields_of(self).values()):
            raise ValueError("should have one of not, lt, le, gt and ge")
        return self


_NOT: dict[str, Any] = {"not": (Values | None, None)}  # No attribute can be declared by that name.
ConditionSpec = create_model("ConditionSpec", __base__=_Bounds, **_NOT)


class PerClassSpec(_Strict):
    per_class: PositiveInt


class ChoiceSpec(_Strict):
    where: dict[str, Values | ConditionSpec] = {}  # type: ignore[valid-type]
    """Keep the rows whose field has a value, is in a list, or meets `not`, `lt`, `ge` and so on."""
    classes: Annotated[list[str], Field(min_length=1)] | Location | None = None
    """Keep these classes, or those that a file names."""
    limit: PositiveInt | PerClassSpec | None = None
    """Keep a seeded sample of this many rows."""


class FoldsSpec(_Strict):
    k: Annotated[int, Field(ge=2, le=2**31)]
    index: NonNegativeInt = 0
    """The fold that is `valid`. The others are `train`."""


class _SharedKeys(ChoiceSpec):
    dataset: ComponentSpec | None = None
    masks: Masks = None
    """Class numbers that follow the image through every crop, scale, flip and rotation."""
    paired: list[str] | None = None
    """Further images that follow it."""
    boxes: list[str] | dict[str, Boxes] | None = None
    keypoints: list[str] | dict[str, Keypoints] | None = None
    followers: dict[str, ComponentSpec | None] = {}
    """Fields of a plugin's kind, and with null those that are meant to stay as they are."""
    transforms: list[ComponentSpec] = []
    sampler: ComponentSpec | None = None
    batch_size: Annotated[int, Field(gt=0, le=2**31)] | None = None
    """Items per step on each rank."""
    drop_last: bool = False
    collate: ComponentSpec | None = None
    seed: int = 0
    distributed: Literal["auto", False] | DistributedSpec = "auto"
    cache: Literal["auto", False] | CacheSpec = "auto"
    loader: LoaderSpec = LoaderSpec()


class SplitSpec(_SharedKeys):
    """Keys that replace the top-level ones for one split."""

    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    """This split's share of the top-level dataset."""
    same_rows_as: str | None = None
    """Another split, whose rows this one reads too."""
    rows: Annotated[list[NonNegativeInt], Field(min_length=1)] | Location | None = None
    """Its rows of the top-level dataset, counted from 0; or a file with one on each line."""
    role: Annotated[Role, BeforeValidator(lambda it: SPLIT_WORDS.get(str(it), it))] | None = None
    """What it is for. By default the words in its name say."""
    may_share_groups: bool = False
    """Whether its values of `split_by` may occur in other splits too."""


class PipelineSpec(_SharedKeys):
    """A data pipeline."""

    splits: dict[str, SplitSpec] = {}
    folds: FoldsSpec | None = None
    """Cross-validation, which makes the splits `train` and `valid`."""
    split_by: str | None = None
    """`sample`, `class`, or a field whose values must not straddle two splits."""
    split_seed: int = 0
    stratify: bool = True
    """Whether fractions and folds keep the classes in proportion."""
