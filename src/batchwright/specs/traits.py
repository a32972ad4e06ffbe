"""What a component promises about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

FieldKind = Literal["pixels", "tensor"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """All that the planner knows about a component."""

    pure: bool = False
    """The result depends on the input and the arguments alone."""
    version: int | str | None = None
    """Raised whenever a pure stage's results change. Only with one do they outlive the process."""
    libraries: Sequence[str] = ()
    """The installed packages whose versions those results depend on too."""
    uses: Sequence[str] | None = None
    """The only fields that those results depend on. By default they may depend on all."""
    reads: Sequence[str] | None = None
    """The fields that name the files it reads. By default its argument `source`, or else `path`."""
    reads_under: str | None = None
    """The folder at which those names start. By default its argument `root`, if it has one."""
    per_image: bool = True
    """In an episode it is called for each example, not once for each class."""
    whole_batch: bool = False
    """It takes and returns a `Batch` of columns, and its `rng` is a `Draws`."""
    releases_gil: bool = False
    """It spends its time outside Python, so threads can run it."""
    self_contained: bool = False
    """Like a pure one, it reads no variable that the user may change, so workers can be kept."""
    needs: FieldKind | None = None
    """What its field must hold."""
    gives: FieldKind | None = None
    """What its field holds afterwards."""
    picks: bool = False
    """It chooses examples of each class from the sizes alone, so it can run before loading."""
    per_class: bool = False
    """A sampler whose items are the classes, and whose batches are episodes."""
    cheap: bool = False
    """Running it again costs less than caching what it gives."""
    training_only: bool = False
    """A sampler or collate that repeats, leaves out or blends samples."""
    draws_afresh: bool = False
    """A sampler whose batches are independent draws, so that an epoch may have a few more."""
    ranks_take_turns: bool = False
    """A sampler whose neighbouring items must go to different ranks."""
    fixed: bool | None = None
    """A sampler whose epochs all repeat the first. By default its argument `fixed` says."""
    uses_labels: bool = True
    """For a sampler that takes `labels`: with these arguments it goes by them."""
    smallest_class: int = 0
    """A sampler of episodes never draws a class with fewer examples."""
    renames: Mapping[str | int, Sequence[str]] = field(default_factory=dict)
    """The new names that it gives to a field, or to the part of a tuple at a position."""
    normalizes: tuple[Any, Any] | None = None
    """The mean that it subtracts and the deviation that it divides by."""
    relabels: bool = False
    """It gives each label another, by that label alone, so the classes' names can follow."""
    loads: bool = False
    """It reads pictures, so its `followers` are still as they are stored, or not yet loaded."""
    gives_mask: bool = False
    """The pixels that it gives are class numbers, which must never be blended."""
    moves_pixels: bool = True
    """For a stage with `masks`: it changes the geometry, so masks must follow it."""
    nests: bool = False
    """It runs the stages in its `Nested` arguments. `pure` then means that it draws nothing."""
    chooses: bool = False
    """It sends each sample through one of those lists, so their results must be alike."""
    by_role: bool = False
    """In an episode it reads the field `ROLE`, such as "support" or "query"."""
    by_epoch: bool = False
    """The pipeline fills in its parameter `epoch`. What it gives is then never cached."""
    changes_at: Sequence[int] = ()
    """The epochs at which such a stage starts to do something else. `build` tries each."""
    pool: int = 0
    """It calls `partners`, for samples from among this many neighbours in the epoch's order."""
    lazy_images: bool = False
    """A whole-batch collate that is given `Images` before they are rendered."""
    takes_uneven: bool = False
    """A whole-batch collate for episodes whose classes differ in their number of examples."""
    advice: str = ""
    """What `check` should tell the user about this use of it."""
    hint: str = ""
    """What to add to an error if it has already done the next stage's conversion."""
    known_as: Sequence[str] = ()
    """Its names in other libraries. A spec that uses one is told the right name."""
    may_use_global_generators: bool = False
    """Not declared: it follows from being neither pure nor given an `rng`."""

    @property
    def suits_threads(self) -> bool:
        """Whether it can run on a thread beside the trainer."""
        return self.releases_gil and not self.may_use_global_generators

    def around(self, inner: Sequence["Traits"]) -> "Traits":
        """The traits of a stage that runs others: it can promise only what they all do."""
        if not inner:
            return self
        every = [self, *inner]
        return replace(
            self,
            pure=all(it.pure for it in every),
            releases_gil=all(it.releases_gil for it in every),
            cheap=all(it.cheap for it in every),
            by_role=any(it.by_role for it in every),
            by_epoch=any(it.by_epoch for it in every),
            changes_at=sorted({epoch for it in every for epoch in it.changes_at}),
            pool=max(it.pool for it in every),
            may_use_global_generators=any(it.may_use_global_generators for it in every),
        )
