"""Tar shards beside `webdataset` and LitData. As a script it prints the figures for scale."""

import io
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import inputs
import psutil
from harness import Case, Peer, isolated, rate
from images import FLOATS
from PIL import Image
from rivals import MEAN, STD
from scale import delaying_proxy
from torch.utils.data import DataLoader
from torchvision import transforms

from batchwright import registry, storage
from batchwright.plugins.datasets.shards.samples import Selectors
from batchwright.storage import remote

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import s3
from support import free_ports

COPIES = 8
PER_SHARD = 250
CROP = [{"type": "random_resized_crop", "size": 224}, "random_flip"]

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
os.environ["BATCHWRIGHT_INDEX_DIR"] = str(inputs.SCRATCH / "indexes")


def _photos(copies=COPIES):
    """Each file and its label, sorted by class."""
    folders = sorted(inputs.photos(copies).iterdir())
    return [(file, label) for label, it in enumerate(folders) for file in sorted(it.iterdir())]


@inputs.made_once
def tars(folder):
    from webdataset import ShardWriter

    with ShardWriter(f"{folder}/%04d.tar", maxcount=PER_SHARD, verbose=0) as shards:
        for number, (file, label) in enumerate(_photos()):
            shards.write({"__key__": f"{number:08}", "jpg": file.read_bytes(), "cls": label})


@inputs.made_once
def row_groups(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [{"image": file.read_bytes(), "label": label} for file, label in _photos()]
    pq.write_table(pa.Table.from_pylist(rows), folder / "0.parquet", row_group_size=20)


@inputs.made_once
def litdata_chunks(folder):
    """The JPEGs as they are, through the writer that `optimize` uses."""
    from litdata.streaming import Cache

    chunks = Cache(str(folder), chunk_bytes="16MB")
    for number, (file, label) in enumerate(_photos()):
        chunks[number] = {"image": file.read_bytes(), "label": label}
    chunks.done()
    chunks.merge()


@inputs.made_once
def certificate(folder):
    """For the loopback server, since LitData's client takes only HTTPS."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -keyout key.pem -out cert.pem"
    command += " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    command += " -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@contextmanager
def located(folder, is_remote):
    """The folder, or a copy on a loopback S3 server that answers 20 ms late."""
    if not is_remote:
        yield str(folder)
        return
    (port,), keys = free_ports(1), certificate()
    tls = f"-s3.port.https={port}", f"-s3.cert.file={keys}/cert.pem", f"-s3.key.file={keys}/key.pem"
    trust = dict.fromkeys(("AWS_CA_BUNDLE", "SSL_CERT_FILE"), f"{keys}/cert.pem")
    with tempfile.TemporaryDirectory() as scratch, s3.server(scratch, *tls) as (_, client):
        client.put(f"{folder}/", f"{s3.BUCKET}/data/", recursive=True)
        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        proxy = multiprocessing.get_context("fork").Process(
            target=delaying_proxy, args=(listener, port), daemon=True
        )
        proxy.start()
        try:
            with (
                s3.pointed_at(listener.getsockname()[1], "https"),
                mock.patch.dict(os.environ, trust),
            ):
                yield f"s3://{s3.BUCKET}/data"
        finally:
            proxy.kill()


def spec_of(path, kind="webdataset", **more):
    return {
        "dataset": {"type": kind, "path": path},
        "transforms": ["load_images", *CROP, *FLOATS],
        "sampler": "block_shuffle",
        "batch_size": 64,
        **more,
    }


def first_epochs(make_loader, count=3):
    """The best rate of a new loader's only pass, in which it has fetched nothing beforehand."""
    rates = []
    for _ in range(count):
        loader, started = make_loader(), time.perf_counter()
        for _ in loader:
            pass
        rates.append(len(_photos()) / (time.perf_counter() - started))
        del loader
    return max(rates)


def ours(cache):
    return rate(registry.build(spec_of(tars(), cache=cache)), len(_photos()))


def ours_once(cache, is_remote=False):
    with located(tars(), is_remote) as path:
        return first_epochs(lambda: registry.build(spec_of(path, cache=cache)))


def _augment():
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    return transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


def _with_pillow(augment, data):
    return augment(Image.open(io.BytesIO(data)).convert("RGB"))


def _with_torchvision(augment, data):
    import torch
    from torchvision.io import ImageReadMode, decode_image

    return augment(decode_image(torch.frombuffer(data, dtype=torch.uint8), ImageReadMode.RGB))


def _decoder(uses_pillow):
    import torch
    from torchvision.transforms import v2

    if uses_pillow:
        return partial(_with_pillow, _augment())
    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return partial(_with_torchvision, v2.Compose([*crop, *floats]))


def with_webdataset(uses_pillow):
    from webdataset import WebDataset

    shards = WebDataset(sorted(map(str, tars().iterdir())), shardshuffle=100).shuffle(500)
    samples = shards.to_tuple("jpg", "cls").map_tuple(_decoder(uses_pillow), int)
    loader = DataLoader(samples, 64, num_workers=2, persistent_workers=True)
    return rate(loader, len(_photos()), warm_epochs=1)


def _litdata_sample(decode, sample):
    return decode(sample["image"]), sample["label"]


def with_litdata(uses_pillow, is_remote):
    from litdata import StreamingDataLoader, StreamingDataset

    def loader(**options):
        shutil.rmtree(scratch)
        os.mkdir(scratch)
        transform = partial(_litdata_sample, _decoder(uses_pillow))
        cache = {"cache_dir": scratch} if is_remote else {}
        data = StreamingDataset(path, shuffle=True, transform=transform, **cache)
        return StreamingDataLoader(data, batch_size=64, num_workers=2, **options)

    with located(litdata_chunks(), is_remote) as path, tempfile.TemporaryDirectory() as scratch:
        if is_remote:
            return first_epochs(loader)
        return rate(loader(persistent_workers=True), len(_photos()), warm_epochs=1)


def targets():
    def webdataset(goal):
        settings = [partial(with_webdataset, it) for it in (True, False)]
        return Peer("webdataset, 2 workers", settings, "webdataset", goal)

    def litdata(goal, is_remote=False):
        settings = [partial(with_litdata, it, is_remote) for it in (True, False)]
        return Peer("LitData, 2 workers", settings, "litdata", goal)

    uncached = Peer("`cache: false`", [partial(ours_once, False)], None, 0.8)
    rows = [
        ("Shards, cached", partial(ours, "auto"), [webdataset(12)]),
        ("Shards, `cache: false`", partial(ours, False), [webdataset(2.3), litdata(2)]),
        ("Shards on S3, first epoch", partial(ours_once, False, True), [litdata(2, True)]),
        ("Shards, first epoch with the cache", partial(ours_once, "auto"), [uncached]),
    ]
    return [Case(name, "images/s", contender, peers) for name, contender, peers in rows]


def bytes_fetched(folder, kind, ranks=8):
    """By all ranks' builds, and by an uncached epoch, as multiples of the files' size."""
    total, read = multiprocessing.Value("q"), remote.read

    def counting(*arguments):
        data = read(*arguments)
        with total.get_lock():
            total.value += len(data)
        return data

    size = sum(file.stat().st_size for file in folder().iterdir())
    with located(folder(), is_remote=True) as path:
        spec = spec_of(path, kind, cache=False, batch_size=16, loader={"workers": 2})
        registry.build(spec).close()  # It makes the indexes.
        remote.read, by_builds = counting, 0
        for rank in range(ranks):
            by_builds -= total.value
            with registry.build(spec, rank=rank, world_size=ranks) as pipeline:
                by_builds += total.value
                for _ in pipeline:
                    pass
    return by_builds / size, (total.value - by_builds) / size


@inputs.made_once
def many_shards(folder, count):
    """Links to one shard of 5,000 small pictures in 1,000 classes."""
    from webdataset import TarWriter

    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "JPEG")
    with TarWriter(f"{folder}/shard") as shard:
        for number in range(5000):
            shard.write(
                {"__key__": f"{number:09}", "jpg": picture.getvalue(), "cls": number % 1000}
            )
    for number in range(count):
        (folder / f"train-{number:06}.tar").symlink_to("shard")


def keep_indexes(count):
    """As a first build would, without reading the same shard `count` times."""
    shards, choice = storage.expand(str(many_shards(count)), (".tar",)), Selectors(None, True, None)
    index = choice.index(shards[0], storage.version(shards[0]))
    for _ in storage.kept_indexes(shards, choice.kind, lambda *_: index):
        pass


def second_build(count):
    """Seconds, CPU seconds, and the bytes for each sample that stay and at the peak."""
    registry.build(spec_of(many_shards(count) / "train-000000.tar")).close()  # Imports.
    process = psutil.Process()
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before, started, cpu = process.memory_info().rss, time.perf_counter(), time.process_time()
    with registry.build(spec_of(many_shards(count)), rank=0, world_size=8):
        seconds = time.perf_counter() - started, time.process_time() - cpu
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        return *seconds, *(
            (it - before) / (5000 * count) for it in (process.memory_info().rss, peak)
        )


def main():
    for count in (200, 2000):
        keep_indexes(count)
        seconds, cpu, held, peak = isolated(partial(second_build, count))[0]
        print(
            f"second build, {count:,} shards and {5000 * count:,} samples: {seconds:.1f} s "
            f"({cpu:.1f} s of CPU), {held:.0f} bytes a sample ({peak:.0f} at the peak)"
        )
    for folder, kind in ((tars, "webdataset"), (row_groups, "parquet")):
        builds, epoch = isolated(partial(bytes_fetched, folder, kind))[0]
        print(f"{kind} on S3: 8 ranks fetch {epoch:.2f}x the data an epoch, {builds:.2f}x to build")


if __name__ == "__main__":
    main()
