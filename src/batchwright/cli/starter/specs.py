"""Turn a guess into a spec with its splits, stages and samplers."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchwright import registry
from batchwright.cli.starter.stages import ChosenStages, choose_stages
from batchwright.errors import DataError, SpecError, some_of
from batchwright.inspection.folders import has_field, open_dataset
from batchwright.pipelines.sampling.index import Index
from batchwright.pipelines.sampling.splits import open_split
from batchwright.specs.documents.document import Document
from batchwright.specs.recognition import Download, Guess, as_written
from batchwright.specs.split_names import split_of

Keys = dict[str, Any]

_FEWEST_TO_SPLIT = 20
_MOST_LISTS = 16


class EpisodeShape(NamedTuple):
    way: int | None
    shots: int | None


def make_spec(
    download: Download, guess: Guess, episodes: EpisodeShape | None, folder: str
) -> tuple[Keys, list[str]]:
    """The spec, with paths that start at `folder`, and notes on what was chosen."""
    hints = download.hints
    datasets = {it: as_written(guess.datasets[it], folder) for it in _in_order(guess.datasets)}
    indexes = {split: open_dataset(guess.datasets[split]) for split in datasets}
    stages = choose_stages(indexes["train"], guess, hints)
    notes = [*guess.notes, *stages.notes]
    labelled = [it for it in datasets if any(has_field(indexes[it], f) for f in guess.fields)]
    if "train" not in labelled and not hints.label:
        _refuse_unread_labels(download)
    if "train" in labelled and "valid" in datasets.keys() - labelled:
        datasets["predict"] = datasets.pop("valid")
        notes.append("The validation images have no labels, so they are the split `predict`.")
    if len(datasets) == 1 and not guess.split_rows and (lists := _unread_lists(download, guess)):
        notes.append(
            f"These are not the published splits, which {some_of(lists, 3)} may hold, so scores "
            "will not compare with published ones."
        )
    if episodes:
        if hints.recipe not in ("basic", "none", "trivial_augment"):
            raise SpecError(f"--recipe {hints.recipe} is not for episodes. Choose trivial_augment.")
        classified = {split: datasets[split] for split in labelled}
        return _episodes(classified, indexes, stages, episodes, notes), notes

    can_cut = "train" in labelled and len(indexes["train"]) >= _FEWEST_TO_SPLIT
    spec, splits = _splits(datasets, guess, can_cut, notes)
    if guess.group and "fraction" in splits["train"]:
        _keep_groups(spec, splits, guess.group, folder, notes)
    if indexes["train"].labels is None and "collate" in stages.training_keys:
        raise DataError(f"--recipe {hints.recipe} mixes class labels, and this data has none.")
    loading = [*stages.load, *stages.load_masks]
    spec |= {"batch_size": 32, "masks": stages.masks or [], **guess.keys}
    spec["transforms"] = [*loading, *stages.evaluation]
    is_streamed = indexes["train"].is_remote and indexes["train"].encoded
    training = {"sampler": "block_shuffle" if is_streamed else "random"} | guess.training_keys
    training |= {"transforms": [*loading, *stages.training]} | stages.training_keys
    if list(splits) == ["train"]:
        is_for_training = "train" in labelled or hints.recipe not in ("basic", "none")
        spec = {"seed": 0, "dataset": datasets["train"]} | spec
        spec |= training if is_for_training else {"sampler": "sequential"}
        notes.append("There are no splits, so build it with registry.build(spec).")
    else:
        splits["train"] |= {key: it for key, it in training.items() if it != spec.get(key)}
        for split in datasets.keys() - labelled if stages.masks else ():
            splits[split] |= {"masks": [], "transforms": [*stages.load, *stages.evaluation]}
        spec["splits"] = splits
    return {key: value for key, value in spec.items() if value != []}, notes


def _in_order(splits: Keys) -> list[str]:
    return sorted(splits, key=lambda it: (it != "train", it != "valid"))


def _refuse_unread_labels(download: Download) -> None:
    tables = download.files(".csv", ".tsv", ".jsonl", ".xlsx")
    others = download.files(".mat", ".json", ".xml")
    tables += [it for it in others if re.search("label|anno|truth", it.lower())]
    if tables := [it for it in tables if "submission" not in it.lower()]:
        raise DataError(
            f"found no labels for the images in {some_of(tables, 3)}. Write them as a CSV table "
            "with a row for each image: its name as its file spells it, and its label. Or pass "
            "--label none."
        )


def _unread_lists(download: Download, guess: Guess) -> list[str]:
    """Files that the dataset does not read, and whose names speak of splits."""
    return [
        folder + name
        for folder, names in download.folders(".txt", ".csv", ".tsv", ".json", ".mat").items()
        if len(names) <= _MOST_LISTS  # More are the captions or boxes of single pictures.
        for name in names
        if split_of(name) or re.search("split|partition|setid", name.lower())
        if download.location(folder + name) not in guess.datasets["train"].values()
    ]


def _splits(datasets: Keys, guess: Guess, can_cut: bool, notes: list[str]) -> tuple[Keys, Keys]:
    """The top of the spec, and the rows of each split."""
    splits: Keys = {split: {"dataset": it} for split, it in datasets.items()}
    splits |= {split: {"where": it} for split, it in guess.split_rows.items()}
    if "valid" not in splits and can_cut:
        held = ["valid"] if len(splits) > 1 else ["valid", "test"]
        rows = splits["train"] if guess.split_rows else {}
        splits["train"] = rows | {"fraction": 1 - len(held) / 10}
        splits |= {split: rows | {"fraction": 0.1} for split in held}
        notes.append(f"{' and '.join(held)}: a tenth of the labelled samples, held out at random.")
    shared = {} if "dataset" in splits["train"] else {"dataset": datasets["train"]}
    return {"seed": 0, **shared}, {split: splits[split] for split in _in_order(splits)}


def _keep_groups(spec: Keys, splits: Keys, group: str, folder: str, notes: list[str]) -> None:
    """What `init` cuts keeps each group whole, even where the download's own splits do not."""
    spec["split_by"] = group
    notes.append(f"Rows with the same {group!r} stay together when a split is held out.")
    with suppress(DataError):
        open_split(
            registry.validate(Document(spec | {"splits": splits}, base=folder)), "train", None
        )
        return
    for split in (it for it in splits if "fraction" not in splits[it]):
        splits[split]["may_share_groups"] = True
        notes.append(f"The download itself may put one {group!r} in several splits, as in {split}.")


def _episodes(
    datasets: Keys,
    indexes: dict[str, Index],
    stages: ChosenStages,
    shape: EpisodeShape,
    notes: list[str],
) -> Keys:
    if "train" not in datasets or indexes["train"].labels is None:
        raise DataError("--episodes needs one class for each image, and this data has none.")
    classes = {split: indexes[split].by_class for split in datasets}
    count = min(map(len, classes.values()))
    smallest = min(int(it.sizes.min()) for it in classes.values())
    way = shape.way or min(count, 5)
    shots = shape.shots or int(np.clip(smallest // 2, 1, 5))
    queries = int(np.clip(smallest - shots, 1, 15))
    pick = {"type": "extract_episode", "n_support": shots, "n_query": queries}
    sampler = {"type": "episodic", "n_way": way, "n_episodes": 100}
    notes.append(
        f"An episode has {way} classes, each with {shots} support and {queries} query images."
    )
    spec: dict[str, Any] = {"seed": 0}
    training = {"transforms": [*stages.load, *stages.training, pick], "sampler": sampler}
    splits: dict[str, Any] = {split: {"dataset": it} for split, it in datasets.items()}
    if len(splits) == 1:
        spec["dataset"] = datasets["train"]
        if count < 5 * way:
            notes.append(f"{count} classes are too few to hold some out, so there are no splits.")
            return spec | training
        splits = {"train": {"fraction": 0.6}, "valid": {"fraction": 0.2}, "test": {"fraction": 0.2}}
        notes.append("The classes are divided 60/20/20, so those of valid and test are unseen.")
    elif any({*classes["train"].names} & {*it.names} for it in list(classes.values())[1:]):
        spec["split_by"] = "sample"
        notes.append("The splits share classes, so these episodes do not test unseen ones.")
    spec["transforms"] = [*stages.load, *stages.evaluation, pick]
    spec["sampler"] = sampler | {"fixed": True}
    splits["train"] |= {key: it for key, it in training.items() if it != spec[key]}
    return spec | {"splits": splits}
