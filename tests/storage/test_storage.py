"""Archives and object stores give the batches of the plain folder."""

import shutil
import tarfile
import zipfile

import fsspec
import pytest
import s3
from fsspec.implementations.local import LocalFileSystem
from support import assert_same, folder_spec, refused

from batchwright import DataError, registry, storage
from batchwright.storage import indexes, remote, retrying


def batches(root, **more):
    with registry.build(folder_spec(root, **more)) as pipeline:
        return [batch | {"path": [path[-9:] for path in batch["path"]]} for batch in pipeline]


@pytest.fixture(scope="module")
def packed(photos, tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("packed"), sorted(photos.glob("*/*"))
    shutil.copytree(photos, folder / "loose.zip")  # A folder, whatever its name.
    for name, method, top in (
        ("flat.zip", zipfile.ZIP_STORED, ""),
        ("wrapped.ZIP", zipfile.ZIP_DEFLATED, "photos/"),
    ):
        with zipfile.ZipFile(folder / name, "w", method) as archive:
            archive.writestr("__MACOSX/a/._000.png", "litter")
            for file in reversed(files):
                archive.write(file, f"{top}{file.relative_to(photos)}")
    (folder / "shards").mkdir()
    for shard in range(3):
        with tarfile.open(folder / f"shards/{shard}.tar", "w") as archive:
            for file in files[shard::3]:
                archive.add(file, f"./{file.relative_to(photos)}")
    return folder


ROOTS = ["loose.zip", "flat.zip", "wrapped.ZIP", "wrapped.ZIP/photos", "shards"]


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.parametrize("loader", [{}, {"multiprocessing_context": "fork"}])
def test_archives(photos, packed, root, loader):
    assert_same(batches(packed / root, loader=loader), batches(photos))


def test_a_list_inside_or_beside_an_archive(packed, tmp_path):
    shutil.copyfile(packed / "flat.zip", tmp_path / "data.zip")
    (tmp_path / "list.txt").write_text("a/000.png 1\nb/001.png 0\n")
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.write(tmp_path / "list.txt", "list.txt")
    for dataset in (
        {"path": tmp_path / "data.zip/list.txt"},
        {"path": tmp_path / "list.txt", "root": tmp_path / "data.zip"},
    ):
        assert batches(None, dataset={"type": "list_file", **dataset}, sampler="sequential")[0][
            "label"
        ].tolist() == [1, 0]
    (tmp_path / "list.txt").write_text("a/000.png 1\nb/absent.png 0\n")
    refused({"dataset": {"type": "list_file", **dataset}}, "list.txt:2", "absent.png")


def test_archives_that_cannot_be_read(photos, packed, tmp_path):
    whole = (packed / "flat.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:-100])
    refused(folder_spec(tmp_path / "cut.zip"), "cut.zip", "Fetch it again")
    refused(
        folder_spec(shutil.make_archive(tmp_path / "all", "gztar", photos)), "all.tar.gz", "unpack"
    )
    (tmp_path / "cut.zip").write_bytes(whole[:500] + bytes(8) + whole[508:])
    with pytest.raises(DataError, match=r"c/007\.png: the archive is damaged"):
        batches(tmp_path / "cut.zip")
    (tmp_path / "cut.tar").write_bytes((packed / "shards/0.tar").read_bytes()[:6000])
    refused(folder_spec(tmp_path / "cut.tar"), "cut.tar", "Fetch it again")


def test_remote_reads_are_retried_a_bounded_number_of_times(tmp_path, monkeypatch):
    failures = []

    class Flaky(LocalFileSystem):
        def cat_file(self, path, **span):
            if failures:
                raise failures.pop()
            return b"fine"

    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(retrying, "FIRST_PAUSE_SECONDS", 0)
    failures += [ConnectionError()] * 3
    assert storage.read_bytes("flaky://x") == b"fine"
    failures += [ConnectionError("reset")] * 9
    with pytest.raises(DataError, match=r"flaky://x.*reset \(tried 4 times\)"):
        storage.read_bytes("flaky://x")
    assert len(failures) == 5


@pytest.fixture(scope="module")
def client(packed, tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS (`weed`) on the PATH")
    with s3.server(tmp_path_factory.mktemp("s3")) as (_, client):
        client.put(f"{packed}/", f"{s3.BUCKET}/", recursive=True)
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("root", ROOTS)
def test_s3(client, photos, root):
    assert_same(batches(f"s3://{s3.BUCKET}/{root}"), batches(photos))


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_s3_from_worker_processes_into_a_cache_folder(client, photos, tmp_path, context):
    found = batches(
        f"s3://{s3.BUCKET}/loose.zip",
        loader={"multiprocessing_context": context},
        cache={"dir": tmp_path},
    )
    assert_same(found, batches(photos))


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_shards_on_s3(client, packed, tmp_path, monkeypatch, context):
    monkeypatch.setenv("BATCHWRIGHT_INDEX_DIR", str(tmp_path / "indexes"))

    def images(root, **more):
        dataset = {"type": "webdataset", "path": f"{root}/shards/*.tar"}
        spec = folder_spec("", dataset=dataset, sampler="block_shuffle", **more)
        with registry.build(spec) as pipeline:
            return [batch["image"] for batch in pipeline]

    more = {"loader": {"multiprocessing_context": context}, "cache": {"dir": tmp_path / "cache"}}
    assert_same(images(f"s3://{s3.BUCKET}", **more), images(packed))


@pytest.mark.slow
def test_versions_of_many_files_on_s3_come_from_a_listing(client, monkeypatch):
    client.pipe({f"{s3.BUCKET}/some/{n:02}": bytes(n + 1) for n in range(40)})
    files = storage.expand(f"s3://{s3.BUCKET}/some/*")
    one_by_one = list(map(storage.version, files))
    assert [version.size for version in one_by_one] == list(range(1, 41))
    monkeypatch.delattr(remote, "status")
    monkeypatch.setattr(indexes, "require_unchanged", lambda *_: None)
    assert [it for it, _ in storage.kept_indexes(files, "test", lambda *_: b"")] == one_by_one


@pytest.mark.slow
def test_s3_listings_are_complete_past_1000_keys(client):
    names = [f"a/{number:04}.png" for number in range(1100)]
    client.pipe({f"{s3.BUCKET}/many/{name}": b"x" for name in names})
    client.pipe(f"{s3.BUCKET}/many/list.txt", "".join(f"{name} 0\n" for name in names).encode())
    root = f"s3://{s3.BUCKET}/many"
    for dataset in (
        {"type": "image_folder", "root": root},
        {"type": "list_file", "path": f"{root}/list.txt"},
    ):
        assert registry.build({"dataset": dataset, "batch_size": 2000}).batch(0)["path"] == [
            f"{root}/{name}" for name in names
        ]
    refused(folder_spec(f"{root}/absent"), "does not exist")
