"""What `check` can find in a spec that builds."""

from dataclasses import dataclass, field
from typing import Literal, get_args

ProblemKind = Literal[
    "unshuffled-training",
    "random-evaluation",
    "resampled-evaluation",
    "not-deterministic",
    "unused-labels",
    "empty-class",
    "repeated-rows",
    "layout-classes",
    "suspect-labels",
    "test-in-training",
    "other-normalisation",
    "broken-file",
    "unfit-fields",
    "identical-images",
]
AdviceKind = Literal[
    "slow-stage",
    "imbalance",
    "unfixed-episodes",
    "untrained-class",
    "copies",
    "cut-boxes",
    "dataset-note",
]


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind | AdviceKind
    split: str | None
    message: str
    remedy: str
    cases: list[str] = field(default_factory=list)
    """Every instance, where there may be many."""

    @property
    def is_advice(self) -> bool:
        """Whether a sound spec may have it, so that it does not fail the check."""
        return self.kind in get_args(AdviceKind)
