"""Episodes listed in a JSON Lines file, as `batchwright export` writes them."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Self
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationError,
    model_validator,
)

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path, existing
from batchwright.storage.lines import entries

Name = Annotated[str, AfterValidator(partial(normalize, "NFC"))]
Examples = list[list[StrictStr | StrictInt]]

_FORM = '{"classes": ["cat"], "support": [["cat/1.png"]], "query": [["cat/2.png"]]}'


class ListedEpisode(BaseModel):
    """One line. `support` and `query` have a list of files, or of row numbers, for each class."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    classes: Annotated[list[Name], Field(min_length=1)]
    support: Examples
    query: Examples

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not len(self.classes) == len(self.support) == len(self.query):
            raise ValueError("`support` and `query` need one list for each of `classes`")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("`classes` names a class twice")
        if not all(self.support):
            raise ValueError("every class needs a support example")
        return self


def read_episodes(path: str) -> Iterator[tuple[int, ListedEpisode]]:
    """Each episode, with the number of its line."""
    for number, line in entries(path):
        try:
            yield number, ListedEpisode.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            problem = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].replace("line 1 ", "")])
            raise bw.DataError(
                f"{path}:{number}: {problem.removeprefix('Value error, ')}. Write each episode as "
                f"JSON on a line of its own, like {_FORM}."
            ) from None


@bw.dataset
def episode_list(*, path: bw.Location, root: bw.Location | None = None) -> bw.Table:
    """The files that a list of episodes names, each under its class. Use the sampler `replay`.

    Relative paths start at `root`, by default the list's folder.
    """
    examples: dict[tuple[str, int], tuple[str, int]] = {}
    for number, episode in read_episodes(path):
        for name, support, query in zip(
            episode.classes, episode.support, episode.query, strict=True
        ):
            for file in support + query:
                if isinstance(file, int):
                    raise bw.DataError(
                        f"{path}:{number}: {file} is a row number, not a file. Use the dataset "
                        "that the episodes were drawn from."
                    )
                key = clean_path(file), bw.split_rotation(name)[1] or 0
                if (first := examples.setdefault(key, (name, number)))[0] != name:
                    raise bw.DataError(
                        f"{path}:{number}: {file} is of the class {name!r} here, and of "
                        f"{first[0]!r} on line {first[1]}. Give a class one name throughout."
                    )
    names, lines = zip(*examples.values(), strict=True)
    files = bw.Texts.of((file for file, _ in examples), f"{root or bw.storage.parent(path)}/")
    files = existing(files, lambda row: f"{path}:{lines[row]}", "Correct the line, or set `root`.")
    return bw.Table({"path": files, "label": bw.Texts.of(names)})
