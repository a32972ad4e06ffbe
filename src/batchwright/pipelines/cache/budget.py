"""How much the caches in memory may hold, counted across every process that fills them."""

import os
import weakref
from typing import ClassVar

from batchwright import memory
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.shared_memory import Counter, largest_file

MEMORY_SHARE = 0.25
BLOCK = 512
"""Memory is handed out in multiples of this."""


class MemoryBudget:
    """The automatic budget is one for the whole process, so train and valid share it."""

    _automatic: ClassVar["weakref.WeakValueDictionary[int, MemoryBudget]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, total: int) -> None:
        self.total, self._ranks = min(total, memory.total_memory(), largest_file()), 1
        self._spent, self._returned = Counter(BLOCK), Counter(BLOCK)

    @classmethod
    def of(cls, total: int | None) -> "MemoryBudget":
        if total is not None:
            return cls(total)
        if (budget := cls._automatic.get(os.getpid())) is None:
            budget = cls._automatic[os.getpid()] = cls(int(MEMORY_SHARE * memory.total_memory()))
        return budget

    @property
    def limit(self) -> int:
        """This rank's share."""
        self._ranks = max(self._ranks, machine.local_ranks())  # Launchers may come after build.
        return self.total // self._ranks // BLOCK * BLOCK

    def room(self) -> int:
        return self.limit + self._returned.value - self._spent.value

    def spend(self, size: int) -> bool:
        """False if it is not there, perhaps because another worker was quicker."""
        if size > self.room():
            return False
        if not (fits := self._spent.add(size).stop <= self.limit + self._returned.value):
            self.give_back(size)
        return fits

    def give_back(self, size: int) -> None:
        self._returned.add(size)
