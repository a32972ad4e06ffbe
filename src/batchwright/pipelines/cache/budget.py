"""How much the caches in memory may hold. It is the machine's, and each rank has an equal part.

A cache that several ranks hold is charged to them in equal parts, so one that they all hold may
fill the whole budget. No rank's account is kept by another, so a killed one leaves no debt.
"""

import os
import weakref
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from batchwright import memory
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.shared_memory import SharedFile, largest_file

MEMORY_SHARE = 0.25
BLOCK = 512
"""Memory is handed out in multiples of this."""

_MOST_CACHES = 512


class MemoryBudget:
    """The automatic budget is one for the whole process, so train and valid share it."""

    _automatic: ClassVar["weakref.WeakValueDictionary[int, MemoryBudget]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, total: int) -> None:
        self.total = min(total, memory.total_memory(), largest_file()) // BLOCK * BLOCK
        self._ranks, self._file = 1, SharedFile()

    @classmethod
    def of(cls, total: int | None) -> "MemoryBudget":
        if total is not None:
            return cls(total)
        if (budget := cls._automatic.get(os.getpid())) is None:
            budget = cls._automatic[os.getpid()] = cls(int(MEMORY_SHARE * memory.total_memory()))
        return budget

    @property
    def ranks(self) -> int:
        self._ranks = max(self._ranks, machine.local_ranks())  # Launchers may come after build.
        return self._ranks

    def open_account(self) -> int:
        account = int(self._charges.argmin())
        if self._charges[account]:
            raise OSError("too many pipelines are open")
        self._charges[account] = 1
        return account

    def close_account(self, account: int) -> None:
        self._charges[account] = 0

    def charge(self, account: int, size: int, holders: int) -> int:
        """Note a cache's size, and give the size to which it may grow."""
        ranks = self.ranks
        holders = min(holders, ranks)
        self._charges[account] = own = max(size // holders, 1)
        others = int(self._charges.sum()) - own
        return min(self.total * holders // ranks - others * holders, self.total)

    @cached_property
    def _charges(self) -> Integers:
        """This rank's part of each cache, which its workers keep up to date too."""
        return self._file.map(8 * _MOST_CACHES).view(np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {name: it for name, it in vars(self).items() if name != "_charges"}
