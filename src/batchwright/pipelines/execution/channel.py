"""What lies between a pool and its workers: two pipes, a slot for each job, and a board each."""

import os
import struct
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from batchwright.data import activity
from batchwright.pipelines.system import transport
from batchwright.pipelines.system.shared_memory import SharedFile

_MESSAGE = struct.Struct("qq")  # A pipe never splits so little, so all workers share one, unlocked.
_NUMBER = struct.Struct("q")
_BOARD_BYTES = _NUMBER.size + activity.SIZE


class Board:
    """Shared memory in which a worker notes what it is busy with."""

    def __init__(self, memory: memoryview) -> None:
        self._number, self.activity = memory[: _NUMBER.size], memory[_NUMBER.size : _BOARD_BYTES]

    def begin(self, job: int) -> None:
        _NUMBER.pack_into(self._number, 0, job + 1)

    @property
    def job(self) -> int:
        """The number of the worker's latest job, or -1 before its first."""
        return int(_NUMBER.unpack(self._number)[0]) - 1


@dataclass
class Channel:
    """One side's ends of the pipes. A job, and then its outputs, lie in a slot."""

    incoming: Connection
    outgoing: Connection
    slots: list[SharedFile]
    boards: SharedFile
    workers: int

    @classmethod
    def pair(cls, slots: int, workers: int) -> tuple["Channel", "Channel"]:
        """The pool's side and the workers'."""
        (jobs_out, jobs_in), (results_out, results_in) = Pipe(False), Pipe(False)
        shared = [SharedFile() for _ in range(slots)], SharedFile(), workers
        return cls(results_out, jobs_in, *shared), cls(jobs_out, results_in, *shared)

    def send(self, number: int, parts: list[memoryview]) -> None:
        count = transport.send(parts, self.slot_of(number))
        os.write(self.outgoing.fileno(), _MESSAGE.pack(number, count))

    def receive(self) -> tuple[int, int] | None:
        """A job's number and how many parts its slot holds, unless the other side has gone."""
        message = os.read(self.incoming.fileno(), _MESSAGE.size)
        return _MESSAGE.unpack(message) if message else None

    def slot_of(self, number: int) -> SharedFile:
        return self.slots[number % len(self.slots)]

    def board(self, worker: int) -> Board:
        return Board(self.boards.map(self.workers * _BOARD_BYTES)[worker * _BOARD_BYTES :].data)

    def close(self) -> None:
        self.incoming.close()
        self.outgoing.close()
        for file in (*self.slots, self.boards):
            file.close()
