"""Kernels and loops keep their machine code on disk, and never load code that is not theirs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python

pytestmark = pytest.mark.slow

LOOP = """
import ctypes, resource, sys
import numpy as np
import batchwright as bw
from batchwright import compiled

LEVEL = int(sys.argv[1])
def level():
    return LEVEL

@compiled.loop
def paint(source, target):
    target[0, 0, 0] = level()

assert "numba" not in sys.modules
from numba.core.event import install_recorder
if sys.argv[2] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
with install_recorder("numba:compile") as compiling:
    result = paint(bw.Images.of(np.zeros((1, 1, 1, 1), np.uint8)))
print(ctypes.c_uint8.from_address(int(result.addresses[0])).value)
print("compiled" if compiling.buffer else "loaded")
"""
KERNEL = """
import os, sys
if len(sys.argv) > 1:
    os.environ.update(NUMBA_CPU_NAME=sys.argv[1], NUMBA_CPU_FEATURES="")
from batchwright.kernels import kernel
from elsewhere import inner

@kernel
def outer(number):
    return inner(number)

print(outer(1), "loaded" if outer.stats.cache_hits else "compiled")
print("numba.np.arraymath" in sys.modules)
"""
ELSEWHERE = """
from batchwright.kernels import kernel

@kernel
def inner(number):
    return {}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "code"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "kernel.py").write_text(KERNEL)
    return tmp_path


def run(*arguments):
    return python(*map(os.fspath, arguments)).stdout.split()


def test_a_loop_is_never_stale_and_a_bad_disk_is_no_error(folder):
    assert run("-c", LOOP, "1", "free") == ["1", "compiled"]
    assert run("-c", LOOP, "2", "full") == ["2", "compiled"]
    assert run("-c", LOOP, "1", "free") == ["1", "loaded"]
    [code] = folder.rglob("*.code")
    damaged = bytearray(code.read_bytes())
    damaged[len(damaged) // 4] ^= 1
    code.write_bytes(damaged)
    assert run("-c", LOOP, "1", "free") == ["1", "compiled"]


def test_a_kernel_follows_an_edit_in_another_file_and_loads_without_the_compiler(folder):
    (folder / "elsewhere.py").write_text(ELSEWHERE.format("number + 1"))
    assert run(folder / "kernel.py")[:2] == ["2", "compiled"]
    assert run(folder / "kernel.py") == ["2", "loaded", "False"]
    (folder / "elsewhere.py").write_text(ELSEWHERE.format("number + 2"))
    assert run(folder / "kernel.py")[:2] == ["3", "compiled"]


def test_code_that_needs_more_of_numba_is_loaded_too(folder):
    (folder / "elsewhere.py").write_text(ELSEWHERE.format("hash(str(number)) == hash('1')"))
    assert run(folder / "kernel.py")[:2] == ["True", "compiled"]
    assert run(folder / "kernel.py")[:2] == ["True", "loaded"]


RANK = """
import sys
from numba.core import event
from batchwright.kernels import kernel

@kernel
def double(number):
    return 2 * number

class Slow(event.Listener):
    def on_start(self, _):
        print("compiling", flush=True)
        sys.stdin.read()
    def on_end(self, _):
        pass

event.register("numba:compile", Slow())
print(double(4))
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_one_rank_compiles_while_the_others_wait_unless_it_is_killed(folder, is_killed):
    def start(stdin):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, folder / "rank.py"], text=True, **pipes)

    (folder / "rank.py").write_text(RANK)
    with start(subprocess.PIPE) as first:
        assert first.stdout.readline() == "compiling\n"
        with start(subprocess.DEVNULL) as second:
            assert "compiling for this CPU" in second.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(1)
            first.kill() if is_killed else first.stdin.close()
            assert second.communicate(timeout=30)[0].split() == ["compiling"] * is_killed + ["8"]
    assert start(subprocess.DEVNULL).communicate() == ("8\n", "")


def test_two_kinds_of_cpu_that_compile_at_once_each_get_their_own_code(folder):
    (folder / "elsewhere.py").write_text(ELSEWHERE.format("number + 1"))
    machines = [(folder / "kernel.py",), (folder / "kernel.py", "generic")]
    with ThreadPoolExecutor(2) as threads:
        assert [it[1] for it in threads.map(lambda it: run(*it), machines)] == ["compiled"] * 2
    assert len(list(folder.rglob("outer*.code"))) == 2
    assert [run(*machine)[:2] for machine in machines] == [["2", "loaded"]] * 2


BUILD = """
import os, pathlib, time
import numpy as np, psutil
import batchwright as bw

def rendering_is_compiled():
    return any(pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("render-*.code"))

@bw.transform(whole_batch=True)
def wait(batch, *, rng):
    while not rendering_is_compiled() and psutil.Process().children():
        time.sleep(0.05)
    print(rendering_is_compiled())
    return batch

bw.registry.register(wait)
arrays = {"type": "arrays", "tensors": {"image": np.zeros((2, 4, 4, 3), np.uint8)}}
bw.registry.build({"dataset": arrays, "transforms": ["wait", "to_tensor"]})
print(len(psutil.Process().children()))
"""


@pytest.mark.slow
def test_a_second_process_compiles_the_usual_kernels_and_ends_with_build(folder):
    was_compiled_aside, *_, children = run("-c", BUILD)
    assert (was_compiled_aside, children) == ("True", "0")
    assert len(list(folder.rglob("render-*.code"))) == 1
