"""A spec as plain data, with the line that each part of it stands on."""

import os
from dataclasses import dataclass, field
from typing import Any

from batchwright.errors import SpecError

KeyPath = tuple[str | int, ...]

MOST_DEPTH = 32


@dataclass
class Document:
    data: Any
    name: str = "spec"
    base: str = field(default_factory=os.getcwd)
    """The folder that relative paths start at."""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    spellings: dict[KeyPath, str] = field(default_factory=dict)
    """How each number or boolean was written, in case text was meant."""
    aliases: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """Where each part that an alias or a merge stands for was written."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The line and the message of each mistake found so far."""

    def line(self, path: KeyPath) -> int:
        known = (self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines)
        return next(known, 0)

    def spelling(self, path: KeyPath) -> str | None:
        if path not in self.spellings:
            for n in range(len(path), 0, -1):
                if path[:n] in self.aliases:
                    return self.spelling((*self.aliases[path[:n]], *path[n:]))
        return self.spellings.get(path)

    def place(self, path: KeyPath) -> str:
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        where = f"{self.name}:{line}" if (line := self.line(path)) else self.name
        return f"{where}: {keys.lstrip('.')}" if keys else where

    def add_fault(self, path: KeyPath, message: str) -> None:
        self.faults.append((self.line(path), f"{self.place(path)}: {message}"))

    def raise_faults(self) -> None:
        if self.faults:
            in_order = sorted(self.faults, key=lambda fault: fault[0])
            raise SpecError("\n".join(dict.fromkeys(message for _, message in in_order)))
