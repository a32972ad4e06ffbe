"""An archive gives the bytes of the unpacked folder, or an error."""

import io
import os
import subprocess
import tarfile
import unicodedata
import zipfile

import pytest
from PIL import Image
from support import folder_spec, refused

from batchwright import BatchwrightError, DataError, memory, registry, storage


def picture(level):
    Image.new("L", (8, 8), level).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(path, "w") as archive:
            for name, data in members.items():
                (info := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize(
    ("encoding", "form"), [("utf-8", "NFC"), ("utf-8", "NFD"), ("cp437", "NFC")]
)
def test_zip_names_that_do_not_declare_their_encoding(tmp_path, encoding, form):
    name = unicodedata.normalize(form, "été")
    stand_in = "x" * len(name.encode(encoding))
    path = pack(tmp_path / "a.zip", {f"{stand_in}/0.bmp": picture(1)})
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name.encode(encoding)))
    assert storage.list_folders(str(path)) == {f"{name}/": ["0.bmp"]}
    (tmp_path / "list.txt").write_text("été/0.bmp 0\n", "utf-8")
    dataset = {"type": "list_file", "path": tmp_path / "list.txt", "root": path}
    batch = registry.build({"dataset": dataset, "transforms": ["load_images"]}).batch(0)
    assert batch["image"].unique().tolist() == [1]


HEADER = 14 * 2048  # Each member takes a block for its header and three for its picture.


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tar: tar[: HEADER + 3] + b"!" + tar[HEADER + 4 :], "byte 28,672 is damaged"),
        (lambda tar: tar[:HEADER] + bytes(512) + tar[HEADER + 512 :], "damaged"),
        (lambda tar: tar[:HEADER], "cut short"),
        (lambda tar: tar[: HEADER + 100], "damaged"),
        (lambda tar: tar[: HEADER + 600], "end of data"),
        (lambda tar: tar[:HEADER].ljust(len(tar), b"\0"), "zeros from byte 28,672"),
        (lambda tar: tar[: HEADER + 600].ljust(len(tar), b"\0"), "zeros"),
        (lambda tar: tar + b"more", "damaged"),
        (lambda tar: tar[:HEADER] + bytes(11 * 2048) + tar[HEADER + 11 * 2048 :], "zeros"),
    ],
)
def test_a_tar_that_would_lose_members_is_refused(tmp_path, spoil, cause):
    path = pack(tmp_path / "a.tar", {f"{n % 2}/{n}.bmp": picture(n) for n in range(30)})
    path.write_bytes(spoil(path.read_bytes()))
    refused(folder_spec(path), cause, "Fetch it again")


def test_tars_that_were_joined(tmp_path):
    for name in "abc":
        pack(tmp_path / f"{name}.tar", {f"{name}/0.bmp": name.encode()})
    subprocess.run(["tar", "-Af", "a.tar", "b.tar", "c.tar"], cwd=tmp_path, check=True)
    found = [storage.read_bytes(f"{tmp_path}/a.tar/{name}/0.bmp") for name in "abc"]
    assert found == [b"a", b"b", b"c"]


def test_a_whole_tar_of_any_length_is_read(tmp_path):
    for blocks in range(21):
        path = pack(tmp_path / f"{blocks}.tar", {"a" * 150: b"x" * 512 * blocks})
        assert storage.read_bytes(f"{path}/{'a' * 150}") == b"x" * 512 * blocks


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_a_sparse_member(tmp_path, form):
    with open(tmp_path / "holes", "wb") as file:
        for number in range(1, 9):
            file.seek(number << 16)
            file.write(bytes([number]) * 100)
        file.truncate(1 << 20)
    command = ["tar", "--sparse", f"--format={form}", "-cf", "a.tar", "holes"]
    subprocess.run(command, cwd=tmp_path, check=True)
    if os.path.getsize(tmp_path / "a.tar") > 1 << 20:
        pytest.skip("this file system has no holes")
    assert storage.read_bytes(f"{tmp_path}/a.tar/holes") == (tmp_path / "holes").read_bytes()


def masks_spec(path, **more):
    return {
        "dataset": {"type": "arrays", "tensors": {"name": ["a.bmp", "b.bmp"]}},
        "transforms": [{"type": "load_images", "source": "name", "root": path, "mode": "L"}],
        "batch_size": 2,
        "cache": False,
    } | more


def levels(pipeline):
    return pipeline.batch(0)["image"][:, 0, 0, 0].tolist()


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_an_archive_repacked_between_builds(tmp_path, name, is_cached):
    spec = masks_spec(tmp_path / name, cache=is_cached and {"dir": tmp_path / "cache"})
    for members in ({"a.bmp": 1, "b.bmp": 2}, {"b.bmp": 20, "a.bmp": 10}):
        pack(tmp_path / name, {name: picture(level) for name, level in members.items()})
        with registry.build(spec) as pipeline:
            assert levels(pipeline) == [members["a.bmp"], members["b.bmp"]]


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archive_repacked_during_a_run(tmp_path, name):
    path = pack(tmp_path / name, {"a.bmp": picture(1), "b.bmp": picture(2)})
    with registry.build(masks_spec(path)) as pipeline:
        os.utime(path, (0, 0))  # No reason to stop a run.
        assert levels(pipeline) == [1, 2]
        pack(path, {"b.bmp": picture(2), "a.bmp": picture(1)})
        with pytest.raises(DataError, match="has changed since it was opened"):
            levels(pipeline)


def test_a_member_is_not_unpacked_beyond_the_memory(tmp_path, monkeypatch):
    path = pack(tmp_path / "a.zip", {"a.png": bytes(8 << 20)})
    monkeypatch.setattr(memory, "total_memory", lambda: 10 << 20)
    with pytest.raises(BatchwrightError, match=r"unpacking .*a\.zip/a\.png would take"):
        storage.read_bytes(f"{path}/a.png")


def test_a_member_that_understates_its_size_is_not_unpacked(tmp_path):
    path = pack(tmp_path / "a.zip", {"a.png": bytes(0x123456)})
    path.write_bytes(path.read_bytes().replace(b"\x56\x34\x12\0", b"\x10\0\0\0"))
    with pytest.raises(DataError, match="damaged"):
        storage.read_bytes(f"{path}/a.png")
