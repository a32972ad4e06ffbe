"""The sampler that replays a file of episodes."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.episode_lists import ListedEpisode, read_episodes
from batchwright.plugins.datasets.listings import clean_path


@bw.sampler(per_class=True, pure=True, refine=lambda given: {"fixed": given["fixed"]})
def replay(*, by_class: bw.ByClass, path: bw.Location, fixed: bool = True) -> list[bw.Episode]:
    """The episodes of a JSON Lines file, such as `batchwright export` writes, in its order.

    A file is found in its class by the end of its path, so the data may lie anywhere. With
    `fixed: false`, random stages draw anew in each epoch.
    """
    numbers = {normalize("NFC", name): at for at, name in enumerate(by_class.names)}
    finder = cache(lambda at: _Finder(by_class.names[at], by_class.examples(at)))

    def found(episode: ListedEpisode) -> bw.Episode:
        classes, listed = [], []
        for name, support, query in zip(
            episode.classes, episode.support, episode.query, strict=True
        ):
            if (at := numbers.get(name)) is None:
                raise ValueError(
                    f"this split has no class {name!r}. {bw.suggest(name, by_class.names)}"
                )
            members = finder(at).places(support + query)
            classes.append(at)
            listed.append({"support": members[: len(support)], "query": members[len(support) :]})
        return bw.Episode(classes, listed)

    episodes, has_queries = [], None
    for number, episode in read_episodes(path):
        try:
            if has_queries == (not any(episode.query)):
                raise ValueError("some episodes have queries and some have none. List them apart.")
            has_queries = any(episode.query)
            episodes.append(found(episode))
        except ValueError as error:
            raise bw.DataError(f"{path}:{number}: {error}") from None
    return episodes


class _Finder:
    """Finds the examples of one class. Two paths match if one is the end of the other."""

    def __init__(self, name: str, examples: Sequence[str | int]) -> None:
        self._name, self._examples = name, examples
        self._by_last: dict[str | int, list[tuple[int, tuple[str | int, ...]]]] = {}
        for place, parts in enumerate(map(_parts, examples)):
            self._by_last.setdefault(parts[-1], []).append((place, parts))

    def places(self, wanted: Sequence[str | int]) -> NDArray[np.int64]:
        places = list(map(self._place, wanted))
        if len(set(places)) < len(places):
            twice = self._examples[Counter(places).most_common(1)[0][0]]
            raise ValueError(f"{twice} is listed twice in one episode. Keep one.")
        return np.array(places, np.int64)

    def _place(self, example: str | int) -> int:
        parts = _parts(example)
        alike = self._by_last.get(parts[-1], [])
        found = [place for place, own in alike if own == parts] or [
            place for place, own in alike if own[-len(parts) :] == parts[-len(own) :]
        ]
        if len(found) > 1:
            options = bw.some_of([self._examples[place] for place in found], 2)
            raise ValueError(f"{example} could be any of {options}. Give more of its path.")
        if not found:
            raise ValueError(
                f"the class {self._name!r} has no example {example!r} in this split; it has "
                f"{bw.some_of(self._examples, 2)}. Use the data that the list was made from."
            )
        return found[0]


def _parts(example: str | int) -> tuple[str | int, ...]:
    if isinstance(example, int):
        return (example,)
    return tuple(normalize("NFC", clean_path(example)).split("/"))
