"""Tell each stage which fields follow its image, and refuse one that would leave them behind."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from batchwright.data.batches import Batch
from batchwright.errors import SpecError
from batchwright.followers.group import Followers, Masks
from batchwright.followers.kind import Follower
from batchwright.followers.loading import Loading
from batchwright.followers.pictures import Mask
from batchwright.specs.components import transform
from batchwright.specs.stages import Stage, Stages

Kinds = dict[str, Follower]


@transform(pure=True, version=1, reads=(), whole_batch=True, releases_gil=True, cheap=True)
def prepare_fields(batch: Batch, *, field: str, followers: Followers) -> Batch:
    """Bring boxes and the like from the form that they are stored in to the one that stages get."""
    return followers.prepared(batch, field)


class Completed(NamedTuple):
    transforms: tuple[Stage, ...]
    collate: Stage
    preparation: tuple[int, Stage] | None
    """`prepare_fields`, if a kind needs it, and the place of the stage that it runs before."""


def give_followers(
    transforms: Sequence[Stage], collate: Stage, declared: Kinds, in_files: Kinds, place: str
) -> Completed:
    """`in_files` are fields that name a file, and follow once a stage has loaded it."""
    every = list(_walk(transforms))
    masks = {stage.field for stage in every if stage.traits.gives_mask}
    loaded = [stage for stage in every if stage.traits.gives == "pixels"]
    others = {*masks, *declared, *(new for it in loaded for new in _loaded_from(it, in_files))}
    moved_alone = {it.field for it in every if takes_masks(it) and it.traits.moves_pixels}
    changed = [it.field for it in every if takes_masks(it) and it.field not in others]
    first = changed[0] if changed and "image" not in changed else "image"
    image = next((it.field for it in loaded if it.field not in others), first)
    renamed = {
        new for it in every if it not in loaded for new in chain(*it.traits.renames.values())
    }
    owner = "image" if "image" in {*changed} - renamed else None
    movers = [
        it for it in every if it.field == owner and takes_masks(it) and it.traits.moves_pixels
    ]
    has_masks = any(followers_of(it).own_masks is None for it in movers)
    state = _State(masks, in_files, moved_alone, _linked(declared), owner, has_masks)
    completed: list[Stage] = []
    preparation: tuple[int, Stage] | None = None
    for at, stage in enumerate([*transforms, collate]):
        is_first = preparation is None and any(map(takes_masks, stage.walk()))
        if is_first or (preparation is None and stage is collate):
            preparation = at, Stage(prepare_fields, field=image, followers=Followers(state.active))
            preparation[1].place = place
            state.active = {name: it for name, it in state.active.items() if it.is_moved}
        completed.append(state.complete(stage))
    assert preparation is not None
    at, followers = preparation[0], preparation[1].keywords["followers"]
    completed[:at] = _told(completed[:at], followers.kinds | _first_moved(completed[at]), image)
    kinds = followers.values()
    is_needed = any(type(kind).prepare is not Follower.prepare for kind in kinds)
    return Completed(tuple(completed[:-1]), completed[-1], preparation if is_needed else None)


def _first_moved(stage: Stage) -> Kinds:
    return next((followers_of(it).kinds for it in stage.walk() if takes_masks(it)), {})


def _told(stages: list[Stage], kinds: Kinds, image: str) -> list[Stage]:
    """The stages before the first move, with those that load told what will follow the image."""
    loaders = [it for it in stages if it.traits.loads and it.func.takes_followers and kinds]
    return [
        it.with_arguments(followers=Loading.of(kinds, image, it is loaders[-1]))
        if it in loaders
        else it
        for it in stages
    ]


@dataclass
class _State:
    """The followers under the names that they have at one point of the stages."""

    loaded_masks: set[str]
    in_files: Kinds
    moved_alone: set[str]
    active: Kinds
    owner: str | None
    """The image that they belong to. If None, it is whichever one a stage changes."""
    owner_has_masks: bool
    """Whether the spec's masks move with it. Otherwise they may belong to another image."""
    of_views: dict[str, Kinds] = field(default_factory=dict)
    """Those of each image that was made from the first."""
    pickers: tuple[Stage, ...] = ()

    def complete(self, stage: Stage) -> Stage:
        def inside(inner: Stages) -> Stages:
            own = replace(self)
            return replace(inner, stages=tuple(map(own.complete, inner.stages)))

        stage = stage.with_nested(inside)
        if stage.func.kind == "collate":
            for picker in self.pickers:  # Stages after one still see the examples' own names.
                self._rename(picker)
        if takes_masks(stage):
            stage = self._given(stage)
        if stage.traits.picks:
            self.pickers += (stage,)
        else:
            self._rename(stage)
        return stage

    def _given(self, stage: Stage) -> Stage:
        takes_all = stage.func.takes_followers
        own: Masks = stage.keywords["followers"].own_masks if takes_all else stage.keywords["masks"]
        kinds, moves = self._kinds_for(stage, own), stage.traits.moves_pixels
        if takes_all:
            return stage.with_arguments(followers=Followers(kinds, own))
        masks = {name: it for name, it in kinds.items() if type(it) is Mask and not it.per_object}
        if moves and stage.func.kind == "transform" and (left := [*kinds.keys() - masks.keys()]):
            raise SpecError(
                f"{stage.place}: {stage.name} can move only masks, and would leave the "
                f"{kinds[left[0]].noun} {left[0]!r} behind. Use another stage, or let it take "
                "`followers` in place of `masks`."
            )
        return stage.with_arguments(masks=masks) if masks else stage

    def _kinds_for(self, stage: Stage, own: Masks) -> Kinds:
        known = {
            name: it
            for kinds in (*self.of_views.values(), self.active)
            for name, it in kinds.items()
        }
        name, is_collate = stage.field, stage.func.kind == "collate"
        is_mask = isinstance(known.get(name), Mask) or (
            stage.traits.moves_pixels and name in self.loaded_masks
        )
        is_alone = not is_collate and (is_mask or name in known)
        kinds = known if is_collate else {} if is_alone else self.of_views.get(name, self.active)
        if not is_collate and self.owner and name not in ("image", self.owner, *self.of_views):
            is_taken = self.owner_has_masks and stage.traits.moves_pixels
            kinds = {} if is_taken else {**Followers(kinds).of_kind(Mask)}
        if own is not None:
            listed = Followers.of_masks(own).kinds
            if isinstance(own, list):
                listed |= {it: known[it] for it in own if isinstance(known.get(it), Mask)}
            kinds = {it: kind for it, kind in kinds.items() if not isinstance(kind, Mask)} | listed
        if is_alone and is_mask and name not in kinds:
            kinds = kinds | {name: _mask_padded_by(stage) or known.get(name, Mask())}
        return kinds

    def _rename(self, stage: Stage) -> None:
        renames = stage.traits.renames
        if stage.traits.gives == "pixels":
            loaded = _loaded_from(stage, self.in_files)
            self.active = {it: loaded[it] for it in loaded.keys() - self.moved_alone} | self.active
        elif stage.func.takes_followers and stage.field in renames:
            kinds = stage.keywords["followers"].kinds
            views = enumerate(renames[stage.field])
            self.of_views = self.of_views | {it: _renamed(kinds, renames, at) for at, it in views}
            self.active = {name: it for name, it in self.active.items() if name not in kinds}
        elif renames:
            self.owner = self.owner and renames.get(self.owner, [self.owner])[0]
            copies = range(max(map(len, renames.values())))
            self.active, *rest = (
                {new: it for at in copies for new, it in _renamed(kinds, renames, at).items()}
                for kinds in (self.active, *self.of_views.values())
            )
            images = (renames.get(it, [it])[0] for it in self.of_views)
            self.of_views = dict(zip(images, rest, strict=True))


def _mask_padded_by(stage: Stage) -> Mask | None:
    """A stage's default `fill`, or a colour, is meant for a picture and is no class number."""
    fill, argument = stage.keywords.get("fill"), stage.func.model.model_fields.get("fill")
    is_chosen = isinstance(fill, int) and argument is not None and fill != argument.default
    return Mask.model_validate({"fill": fill}) if is_chosen else None


def _renamed(kinds: Kinds, renames: Mapping[str | int, Sequence[str]], copy: int) -> Kinds:
    names = {old: new[copy % len(new)] for old, new in renames.items() if isinstance(old, str)}
    return {names.get(name, name): kind.renamed(names) for name, kind in kinds.items()}


def _loaded_from(stage: Stage, in_files: Kinds) -> Kinds:
    renames = stage.traits.renames
    return {new: kind for old, kind in in_files.items() for new in renames.get(old, ())}


def _linked(kinds: Kinds) -> Kinds:
    """A follower that is another's companion has an entry for each of that one's objects."""
    companions = {name for kind in kinds.values() for name in kind.companions}
    return {
        name: kind.model_copy(update={"per_object": True}) if name in companions else kind
        for name, kind in kinds.items()
    }


def masks_at_the_start(stages: Sequence[Stage]) -> frozenset[str | int]:
    """The fields of the dataset's samples, or the parts of its tuples, that are masks."""
    found: set[str | int] = set()
    for stage in reversed(list(_walk(stages))):
        found |= {*followers_of(stage).of_kind(Mask)}
        found |= {old for old, new in stage.traits.renames.items() if found.intersection(new)}
    return frozenset(found)


def followers_of(stage: Stage) -> Followers:
    if stage.func.takes_followers and not stage.traits.loads:
        return stage.keywords["followers"]  # type: ignore[no-any-return]
    return Followers.of_masks(stage.keywords["masks"] if takes_masks(stage) else None)


def takes_masks(stage: Stage) -> bool:
    """Whether it is told of masks, as `masks` or among its `followers`."""
    argument = stage.func.model.model_fields.get("masks")
    return argument is not None and argument.annotation == Masks and not stage.traits.loads


def _walk(stages: Sequence[Stage]) -> Iterator[Stage]:
    return (inner for outer in stages for inner in outer.walk())
