"""What the name of a split, or of a folder or file that holds one, says that it is for."""

import re
from typing import Literal

Role = Literal["training", "validation", "test", "evaluation"]

_WORDS: dict[Role, tuple[str, ...]] = {
    "training": ("train", "training", "trainset", "trainval", "pretrain", "pretraining"),
    "validation": ("val", "valid", "validation", "validate", "valset", "dev"),
    "test": ("test", "testing", "testset"),
    # Each of these is as often the validation set as the test set.
    "evaluation": (
        *("eval", "evaluation", "evaluate"),
        *("holdout", "heldout", "predict", "prediction", "inference"),
    ),
}
SPLIT_WORDS: dict[str, Role] = {word: role for role, words in _WORDS.items() for word in words}
"""The role that each whole word stands for."""

_USUAL_SPLITS = {"training": "train", "validation": "valid", "test": "test"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HINTS: dict[Role, re.Pattern[str]] = {
    "training": re.compile(r".*(?<!s)train.*"),  # `metatrain`, but not `unconstrained`.
    "test": re.compile("query|gallery"),
}


def roles_in(name: str) -> set[Role]:
    """The roles that a name's words stand for: one in `Train_labeled`, two in `train_eval`."""
    words = words_in(name)
    roles = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if roles & {"validation", "test"} and "training" not in roles:
        return roles - {"evaluation"}  # It adds nothing to `test_eval`.
    return roles or {role for role, hint in _HINTS.items() if any(map(hint.fullmatch, words))}


def split_of(path: str) -> str | None:
    """Train, valid or test, by the last part of a path that has such a word: `train_images/`."""
    for part in reversed(path.split("/")):
        words = [it for it in words_in(part) if it in SPLIT_WORDS]
        named = {_USUAL_SPLITS.get(SPLIT_WORDS[it]) for it in words} - {None}
        if len(named := named or {"valid" for it in words if it == "eval"}) == 1:
            return named.pop()
    return None


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
