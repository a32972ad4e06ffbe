"""Small helpers that many tests share."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from batchwright import BatchwrightError, registry

REPOSITORY = Path(__file__).parent.parent
FIXTURES = REPOSITORY / "tests/fixtures"
AUGMENT = ["load_images", {"type": "random_resized_crop", "size": 12}, "random_flip", "to_tensor"]


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, channels), dtype=np.uint8)


def write_image(path, size=(8, 8), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(*size, seed=seed)).save(path, "PNG")
    return path


def write_folder(root, counts, size=(8, 8), first_seed=0):
    names = [f"{name}/{number:03}.png" for name, count in counts.items() for number in range(count)]
    for seed, name in enumerate(names, first_seed):
        write_image(root / name, size or (14 + seed % 7 * 5, 40 - seed % 5 * 6), seed)
    return root


def folder_spec(root, transforms=AUGMENT, **more):
    dataset = {"type": "image_folder", "root": root}
    return {
        "dataset": dataset,
        "transforms": transforms,
        "sampler": "random",
        "batch_size": 5,
        **more,
    }


def episode_spec(class_list, n_way=4, n_episodes=5, **more):
    return {
        "dataset": {"type": "class_list", "path": class_list},
        "transforms": [
            {"type": "convert_dict", "key": "class"},
            {"type": "load_images", "mode": "L"},
            {"type": "rotate", "degrees": "from_class"},
            {"type": "scale", "size": [28, 28], "interpolation": "nearest"},
            {"type": "to_tensor", "invert": True},
            {"type": "extract_episode", "n_support": 2, "n_query": 3, "keep": ["path"]},
        ],
        "sampler": {"type": "episodic", "n_way": n_way, "n_episodes": n_episodes},
        **more,
    }


def numbers_spec(count, classes=2, **more):
    """A dataset whose field `id` is the row."""
    tensors = {"id": np.arange(count), "label": np.arange(count) % classes}
    return {"dataset": {"type": "arrays", "tensors": tensors}, **more}


def ids(batches):
    return [int(number) for batch in batches for number in batch["id"]]


def epochs(loader, count=2):
    return [list(loader) for _ in range(count)]


def everything(dataset, **more):
    """The whole dataset as one batch, and its classes."""
    pipeline = registry.build({"dataset": dataset, "batch_size": 10_000, **more})
    return pipeline.batch(0), pipeline.classes


def bits(value):
    """A value as plain data that is equal only where every type, shape and bit is."""
    if isinstance(value, torch.Tensor):
        flat = value.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        flat = flat.view(torch.uint8)
        return "tensor", value.dtype, tuple(value.shape), flat.numpy().tobytes()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: bits(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [bits(part) for part in value]
    return type(value), value.hex() if isinstance(value, float) else value


def assert_same(actual, expected):
    are_same = bits(actual) == bits(expected)
    assert are_same, f"{actual!r:.600}\ndiffers from\n{expected!r:.600}"


def assert_mentions(message, *parts):
    for part in parts:
        assert str(part) in message


def refused(spec, *parts, kind=BatchwrightError, **options):
    """Assert that `build` fails with a message that has all these parts."""
    with pytest.raises(kind) as caught:
        registry.build(spec, **options)
    assert_mentions(str(caught.value), *parts)
    return str(caught.value)


def python(*arguments, paths=(), check=True, env=None, **options):
    search = [*paths, Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, search)),
        "COLUMNS": "160",
        **(env or {}),
    }
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


def torchrun(ranks, *arguments, nodes=1, node=0, port=None, **options):
    layout = [f"--nproc-per-node={ranks}", f"--nnodes={nodes}", f"--node-rank={node}"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port or free_ports(1)[0]}"]
    return python(
        "-m",
        "torch.distributed.run",
        *layout,
        *meeting,
        *arguments,
        paths=[Path(__file__).parent / "jobs/startup"],
        env={"GLOO_SOCKET_IFNAME": "lo"},
        **options,
    )


def pip_install(source, target):
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        target,
        source,
    )
