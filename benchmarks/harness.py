"""Time contenders, each in a fresh process, and tabulate them against each other."""

import importlib.util
import multiprocessing
import pickle
import statistics
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

WINDOWS = 5
WINDOW_SECONDS = 0.6


@dataclass
class Peer:
    """A rival, with the settings to try. Its best one counts."""

    name: str
    settings: list[Callable]
    needs: str | None = None
    target: float | None = None


@dataclass
class Case:
    name: str
    unit: str
    ours: Callable
    peers: list[Peer] = field(default_factory=list)


def rate(loader, per_epoch, step=None, warm_epochs=2, windows=WINDOWS):
    """The median rate of several windows of whole epochs, after a warm-up."""

    def epoch():
        for batch in loader:
            if step:
                step(batch)

    for _ in range(warm_epochs):
        epoch()
    rates = []
    for _ in range(windows):
        started, epochs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < WINDOW_SECONDS:
            epoch()
            epochs += 1
        rates.append(epochs * per_epoch / elapsed)
    return statistics.median(rates)


def isolated(contender):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        watcher = _MemoryWatcher()
        result = pool.submit(_with_fork, contender).result()
        return result, watcher.stop()


def _with_fork(contender):
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("ignore")
    return contender()


def _memory_in_use():
    """Anonymous and shared pages of the whole machine: no process maps a batch in a queue."""
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * (int(sizes["AnonPages:"]) + int(sizes["Shmem:"]))


class _MemoryWatcher(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self._peak = self._before = _memory_in_use()
        self._stopped = threading.Event()
        self.start()

    def run(self):
        while not self._stopped.wait(0.1):
            self._peak = max(self._peak, _memory_in_use())

    def stop(self):
        self._stopped.set()
        self.join()
        return self._peak - self._before


def run(cases):
    print("| work | Batchwright | peer | peer's rate | ratio | target | peak GB, ours / peer |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    peers = {}
    for case in cases:
        ours, memory = isolated(case.ours)
        for peer in case.peers:
            start = f"| {case.name} | {_figure(ours)} {case.unit} | {peer.name}"
            if peer.needs and not importlib.util.find_spec(peer.needs):
                print(f"{start} | not installed | | | |", flush=True)
                continue
            key = pickle.dumps(peer.settings)  # Several rows may share a peer.
            if key not in peers:
                peers[key] = max(map(isolated, peer.settings))
            theirs, their_memory = peers[key]
            target = f"{peer.target:g}x" if peer.target else ""
            print(
                f"{start} | {_figure(theirs)} | **{ours / theirs:.2f}x** | {target} "
                f"| {memory / 1e9:.2f} / {their_memory / 1e9:.2f} |",
                flush=True,
            )


def _figure(number):
    return f"{float(f'{number:.3g}'):,g}" if number < 1e5 else f"{float(f'{number:.3g}'):,.0f}"
