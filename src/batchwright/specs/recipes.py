"""Turn a document into validated stages for each split, reporting all of its faults together."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from batchwright.errors import SpecError, suggest
from batchwright.followers.coordinates import Boxes, Keypoints
from batchwright.followers.kind import Follower
from batchwright.followers.pictures import Mask, Paired
from batchwright.specs.binding import Binder
from batchwright.specs.catalog import BUILT_IN
from batchwright.specs.choosing.rows import RowChooser
from batchwright.specs.components import Kind
from batchwright.specs.documents.arguments import check
from batchwright.specs.documents.document import Document, KeyPath
from batchwright.specs.following import Kinds, give_followers
from batchwright.specs.spec import ChoiceSpec, PipelineSpec, SplitSpec
from batchwright.specs.split_names import Role, roles_in
from batchwright.specs.stages import Stage

Use = Literal["training", "evaluation"] | None

FOLD_SPLITS = ("train", "valid")

_SINGLE_KINDS: tuple[Kind, ...] = ("dataset", "sampler", "collate")
_ROW_SOURCES = ("fraction", "dataset", "same_rows_as", "rows")
_OWN_KEYS = (*_ROW_SOURCES, "role", "may_share_groups", *ChoiceSpec.model_fields)
_SHARED_KEYS = [key for key in SplitSpec.model_fields if key not in _OWN_KEYS]
_FOLLOWER_KEYS: dict[str, type[Follower]] = {
    "masks": Mask,
    "paired": Paired,
    "boxes": Boxes,
    "keypoints": Keypoints,
}
_DEFAULTS = {"sampler": "sequential", "collate": "default"}


@dataclass(frozen=True)
class Recipe:
    """Everything that one split runs."""

    place: str
    settings: SplitSpec
    dataset: Stage | None
    choice: RowChooser
    transforms: tuple[Stage, ...]
    sampler: Stage
    collate: Stage
    use: Use
    """What the split is for, if its `role` or its name says."""
    followers: dict[str, Follower | None]
    """As the spec declares them. None is for a field that is meant to stay as it is."""
    as_written: tuple[Stage, ...]
    """The transforms and the collate, before they were told of the followers."""
    preparation: tuple[int, Stage] | None = None

    @property
    def pool_size(self) -> int:
        """Among how many neighbours its stages draw partners, or 0 if none does."""
        return max((stage.traits.pool for stage in self.transforms), default=0)

    @property
    def numbered_stages(self) -> list[tuple[int | str, Stage]]:
        """All the transforms that run, each with what keys its random draws."""
        stages: list[tuple[int | str, Stage]] = list(enumerate(self.transforms))
        if self.preparation:
            stages.insert(self.preparation[0], ("fields", self.preparation[1]))
        return stages

    def with_followers(
        self, of_dataset: Mapping[str, Follower], files: Container[str] = ()
    ) -> "Recipe":
        """Tell the stages of the spec's followers, and of those that it leaves to the dataset."""
        replaced = tuple(
            it for key, it in _FOLLOWER_KEYS.items() if getattr(self.settings, key) is not None
        )
        offered = {name: it for name, it in of_dataset.items() if not isinstance(it, replaced)}
        in_files = {name: it for name, it in offered.items() if name in files}
        every = {name: it for name, it in offered.items() if name not in files} | self.followers
        declared: Kinds = {name: it for name, it in every.items() if it}
        *transforms, collate = self.as_written
        completed = give_followers(transforms, collate, declared, in_files, self.place)
        return replace(self, **completed._asdict())

    @property
    def is_episodic(self) -> bool:
        """Whether the items are classes."""
        return self.sampler.traits.per_class or any(s.traits.picks for s in self.transforms)


@dataclass(frozen=True)
class Recipes:
    spec: PipelineSpec
    """With every default filled in."""
    by_split: dict[str | None, Recipe]
    choice: RowChooser
    """The top-level keys, which apply to every split's dataset."""

    def choose(self, split: str | None) -> Recipe:
        if split in self.by_split:
            return self.by_split[split]
        if None in self.by_split:
            raise SpecError(f"split={split!r} was asked for, but the spec has no `splits`.")
        if split is None:
            raise SpecError(f"the spec has splits, so pass split=: {', '.join(self.spec.splits)}.")
        raise SpecError(f"there is no split {split!r}. {suggest(split, self.by_split)}")


def read_recipes(document: Document) -> Recipes:
    binder = Binder(document)
    splits = document.data.get("splits")
    for at, part in [((), document.data), *_parts(splits)]:
        for kind in _SINGLE_KINDS:
            binder.bind(kind, part.get(kind), (*at, kind))
        if isinstance(followers := part.get("followers"), dict):
            for name, given in followers.items():
                binder.bind("follower", given, (*at, "followers", name))
        if callable(transforms := part.get("transforms")):
            message = 'put the callable in a list, as in ["load_images", my_transform].'
            document.add_fault((*at, "transforms"), message)
        for index, given in enumerate(transforms if isinstance(transforms, list) else ()):
            binder.bind("transform", given, (*at, "transforms", index))
    spec = check(PipelineSpec, document.data, document, ())
    if spec:
        if spec.folds:
            spec.splits = {name: SplitSpec() for name in FOLD_SPLITS} | spec.splits
        _check_splits(spec, document)
    document.raise_faults()
    assert spec is not None

    top = _recipe(binder, spec)
    by_split: dict[str | None, Recipe] = {
        name: _recipe(binder, spec, name, top) for name in spec.splits
    }
    for name, split in spec.splits.items():
        if split.same_rows_as:
            by_split[name] = replace(by_split[name], dataset=by_split[split.same_rows_as].dataset)
    episodic = any(recipe.is_episodic for recipe in by_split.values())
    filled = spec.model_copy(
        update={
            **{key: getattr(top.settings, key) for key in (*_SHARED_KEYS, "dataset")},
            "splits": {str(name): recipe.settings for name, recipe in by_split.items()},
            "split_by": spec.split_by or ("class" if episodic else "sample"),
        }
    )
    return Recipes(filled, by_split or {None: top}, RowChooser.at(spec, document, ()))


def _parts(splits: Any) -> list[tuple[KeyPath, dict[str, Any]]]:
    named = splits.items() if isinstance(splits, dict) else ()
    return [(("splits", name), part) for name, part in named if isinstance(part, dict)]


def _check_splits(spec: PipelineSpec, document: Document) -> None:
    for name in spec.splits:
        if fault := _fault_in_rows(spec, name):
            document.add_fault(("splits", name), fault)
    if spec.folds and spec.folds.index >= spec.folds.k:
        document.add_fault(("folds", "index"), f"should be from 0 to {spec.folds.k - 1}.")
    total = sum(split.fraction or 0 for split in spec.splits.values())
    if total > 1 + 1e-9:
        document.add_fault(("splits",), f"the fractions add up to {total:g}. Keep them within 1.")
    if spec.splits and spec.drop_last:
        message = (
            "here it would also drop validation samples. Move it into the split that needs it."
        )
        document.add_fault(("drop_last",), message)


def _fault_in_rows(spec: PipelineSpec, name: str) -> str | None:
    split = spec.splits[name]
    given = [key for key in _ROW_SOURCES if getattr(split, key)]
    if spec.folds and name in FOLD_SPLITS:
        return f"`folds` gives this split its rows. Remove `{given[0]}`." if given else None
    if len(given) > 1:
        return f"give either `{given[0]}` or `{given[1]}`."
    if not (given or split.where or split.classes) and spec.split_by in (None, "sample", "class"):
        return (
            "say which rows it has: give a `fraction`, its own `dataset`, `where`, `classes`, "
            "`rows` or `same_rows_as`."
            + " The splits of `folds` are train and valid."
            * bool(spec.folds)
        )
    if (other := split.same_rows_as) is None:
        return None
    if other not in spec.splits:
        return f"there is no split {other!r} for `same_rows_as`. {suggest(other, spec.splits)}"
    if spec.splits[other].same_rows_as:
        return f"{other!r} has `same_rows_as` too. Name the split that has the rows."
    if not may_share_rows(spec, name, other):
        return (
            f"a {purpose_of(spec, name)} split must not have the rows of the "
            f"{purpose_of(spec, other)} split {other!r}. Give it its own, or `role: evaluation`."
        )
    return None


def _recipe(
    binder: Binder, spec: PipelineSpec, name: str | None = None, top: Recipe | None = None
) -> Recipe:
    """A split shares what it inherits with `top`, so that editing the filled-in spec works."""
    part, at = (spec, KeyPath()) if name is None else (spec.splits[name], ("splits", name))
    own = {key: getattr(part, key) for key in (part.model_fields_set if top else _SHARED_KEYS)}
    stages: dict[str, Any] = {}
    use = None if name is None else _use(_roles(spec, name))
    for kind in _SINGLE_KINDS:
        own.pop(kind, None)
        stages[kind] = getattr(top, kind, None)
        default = _default(kind, use, stages[kind], getattr(spec, kind) is not None)
        if (*at, kind) not in binder.stages and default:
            binder.bind(kind, f"{BUILT_IN}:{default}", (*at, kind))
        if (*at, kind) in binder.stages:
            stages[kind], own[kind] = binder.stages[*at, kind], binder.specs[*at, kind]
    holder, start = (part, at) if "transforms" in own else (spec, KeyPath())
    paths = [(*start, "transforms", index) for index in range(len(holder.transforms))]
    if "transforms" in own:
        own["transforms"] = [binder.specs[path] for path in paths]
    inherited = {key: getattr(top.settings, key) for key in _SHARED_KEYS} if top else {}
    settings = SplitSpec.model_construct(set(own), **inherited | own)
    transforms = tuple(binder.stages[path] for path in paths)
    recipe = Recipe(
        binder.document.place(at),
        settings,
        use=use,
        choice=RowChooser.at(settings, binder.document, at),
        transforms=transforms,
        followers=_followers(binder, settings, at if "followers" in own else ()),
        as_written=(*transforms, stages["collate"]),
        **stages,
    )
    # Under `splits` only they run, perhaps with followers of their own.
    return recipe.with_followers({}) if top or not spec.splits else recipe


def _followers(binder: Binder, settings: SplitSpec, at: KeyPath) -> dict[str, Follower | None]:
    found: list[tuple[str, Any]] = [
        (name, given and binder.stages[*at, "followers", name]())
        for name, given in settings.followers.items()
    ]
    for key, kind in _FOLLOWER_KEYS.items():
        given = getattr(settings, key) or {}
        found += given.items() if isinstance(given, dict) else ((name, kind()) for name in given)
    if twice := [name for name, count in Counter(name for name, _ in found).items() if count > 1]:
        raise SpecError(f"{binder.document.place(at)}: {twice[0]!r} is declared twice. Keep one.")
    return dict(found)


def _default(kind: Kind, use: Use, inherited: Stage | None, is_given: bool) -> str | None:
    """The built-in component that a part of the spec gets in place of what it would inherit."""
    if inherited is None or (use == "evaluation" and inherited.traits.training_only):
        return _DEFAULTS.get(kind)
    return "random" if kind == "sampler" and use == "training" and not is_given else None


def _roles(spec: PipelineSpec, split: str) -> set[Role]:
    return {role} if (role := spec.splits[split].role) else roles_in(split)


def _use(roles: set[Role]) -> Use:
    if "training" in roles and roles <= {"training", "validation"}:  # `train_val` is trained on.
        return "training"
    return "evaluation" if roles else None


def purpose_of(spec: PipelineSpec, split: str) -> Role | None:
    """Splits of one purpose may share rows. A name such as `train_eval` shows no one purpose."""
    roles = _roles(spec, split)
    return roles.pop() if len(roles) == 1 and "evaluation" not in roles else None


def may_share_rows(spec: PipelineSpec, *splits: str) -> bool:
    """Whether an overlap of these splits is meant, and no leak."""
    roots = {name: spec.splits[name].same_rows_as or name for name in splits}
    purposes = {purpose_of(spec, name) or purpose_of(spec, root) for name, root in roots.items()}
    return len(set(roots.values()) if None in purposes else purposes) == 1
