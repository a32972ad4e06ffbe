"""What is kept about a file lasts exactly as long as the file is known to be the same."""

import io
import itertools
import os
import tarfile
import time
from email.utils import formatdate

import fsspec
import pytest
from loopback import REPOSITORY, content_hash, web_server
from PIL import Image

from batchwright import DataError, registry, storage
from batchwright.storage import disk

FIRST, SECOND = [0, 1, 0, 1], [1, 1, 0, 0]
KINDS = ["parquet", "webdataset", "archive", "loose"]


def picture(level):
    Image.new("L", (8, 8), level).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def write(folder, kind, values):
    """In place, and at the same size for any values. Each is both a label and a level."""
    files = {f"{at}.bmp": picture(value) for at, value in enumerate(values)}
    if kind == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.table({"image": list(files.values()), "label": values})
        pq.write_table(table, folder / "a.parquet", compression="none", use_dictionary=False)
    elif kind == "loose":
        for name, data in files.items():
            (folder / name).write_bytes(data)
    else:
        files |= {f"{at}.cls": b"%d" % value for at, value in enumerate(values)}
        with tarfile.open(folder / "a.tar", "w") as archive:
            for name, data in files.items():
                (info := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(info, io.BytesIO(data))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHWRIGHT_INDEX_DIR", str(tmp_path / "indexes"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def build(tmp_path):
    def built(root, kind, **more):
        if kind in ("archive", "loose"):
            (tmp_path / "list.txt").write_text("".join(f"{at}.bmp\n" for at in range(4)))
            root = f"{root}/a.tar" if kind == "archive" else root
            dataset = {"type": "list_file", "path": tmp_path / "list.txt", "root": root}
        else:
            dataset = {"type": kind, "path": f"{root}/a.{kind.replace('webdataset', 'tar')}"}
        spec = {"dataset": dataset, "transforms": ["load_images"], "batch_size": 4}
        spec |= {"cache": {"dir": tmp_path / "cache"}, "loader": {"workers": 0}}
        return registry.build(spec | more)

    return built


def delivered(pipeline):
    with pipeline:
        (batch,) = pipeline
    levels = batch["image"].flatten(1)[:, 0].tolist()
    assert "label" not in batch or batch["label"].tolist() == levels
    return levels


@pytest.fixture
def web(folder):
    with web_server(folder) as server:
        yield server


@pytest.fixture
def hub(web, monkeypatch):
    """The real client, but unable to send a request to anything except the mock."""
    library = pytest.importorskip("huggingface_hub")

    def require_mock(request):
        if not str(request.url).startswith(f"{web.url}/"):
            pytest.fail(f"{request.url} is not the mock")

    client = type(library.get_session())(event_hooks={"request": [require_mock]}, trust_env=False)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": web.url, "token": False})
    web.marks = lambda file: {"ETag": f'"{content_hash(file)}"'}
    library.HfFileSystem.clear_instance_cache()
    with client:
        yield f"hf://{REPOSITORY}"
    library.HfFileSystem.clear_instance_cache()


def chmod(file):
    file.chmod(0o400)


def link(file):
    os.link(file, file.parent.parent / file.name)


def chmod_to_the_same_mode(file):
    file.chmod(file.stat().st_mode)


def let_the_clock_tick():
    time.sleep(0.02)


@pytest.mark.parametrize("change", [chmod, link, chmod_to_the_same_mode])
@pytest.mark.parametrize("kind", KINDS)
def test_new_attributes_do_not_stop_a_run(folder, build, kind, change):
    write(folder, kind, FIRST)
    pipeline = build(folder, kind, cache=False)
    let_the_clock_tick()
    for file in list(folder.iterdir()):
        change(file)
    assert delivered(pipeline) == FIRST


@pytest.mark.parametrize("change", [chmod, link])
@pytest.mark.parametrize("kind", KINDS)
def test_new_attributes_keep_the_cache_folder(folder, build, monkeypatch, kind, change):
    write(folder, kind, FIRST)
    pipeline = build(folder, kind)
    let_the_clock_tick()
    for file in list(folder.iterdir()):
        change(file)
    assert delivered(pipeline) == FIRST
    later = build(folder, kind)
    monkeypatch.delattr(disk, "read")
    assert delivered(later) == FIRST


@pytest.mark.parametrize("kind", KINDS)
def test_a_rewrite_with_the_old_size_and_time_is_noticed(folder, build, kind):
    write(folder, kind, FIRST)
    assert delivered(build(folder, kind)) == FIRST
    before = {file: file.stat() for file in folder.iterdir()}
    let_the_clock_tick()
    write(folder, kind, SECOND)
    for file, status in before.items():
        assert file.stat().st_size == status.st_size
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert delivered(build(folder, kind)) == SECOND


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_rewrite_during_a_run_is_an_error(folder, build, keeps_time):
    write(folder, "parquet", FIRST)
    pipeline, before = build(folder, "parquet", cache=False), (folder / "a.parquet").stat()
    let_the_clock_tick()
    write(folder, "parquet", SECOND)
    if keeps_time:
        os.utime(folder / "a.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataError, match="has changed since it was opened"):
        delivered(pipeline)


@pytest.mark.parametrize("has_time", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_reused_where_a_server_has_no_real_mark(web, folder, build, kind, has_time):
    just_now = formatdate(usegmt=True)
    web.marks = lambda file: {"Last-Modified": just_now} if has_time else {}
    for values in (FIRST, SECOND):
        write(folder, kind, values)
        assert delivered(build(web.url, kind)) == values


@pytest.mark.parametrize(
    ("headers", "times_made"),
    [({}, 2), ({"ETag": '"a"'}, 1), ({"Last-Modified": formatdate(1e9, usegmt=True)}, 1)],
)
def test_an_index_is_kept_only_for_a_known_version(web, folder, headers, times_made):
    web.marks, made = lambda file: headers, []
    (folder / "a").write_text("a")
    for _ in range(2):
        ((version, _),) = storage.kept_indexes(
            [f"{web.url}/a"], "test", lambda *_: made.append(1) or b"index"
        )
    assert (len(made), version.is_known) == (times_made, bool(headers))


def test_mirrors_with_marks_of_their_own_are_not_a_change(web, folder, build):
    mirrors = itertools.cycle("abc")
    web.marks = lambda file: {"ETag": next(mirrors) + content_hash(file)}
    write(folder, "parquet", FIRST)
    version = storage.version(f"{web.url}/a.parquet")
    for _ in range(3):
        assert delivered(build(web.url, "parquet", cache=False)) == FIRST
        storage.require_unchanged(f"{web.url}/a.parquet", version)
    write(folder, "parquet", SECOND)
    with pytest.raises(DataError, match="has changed since it was opened"):
        storage.require_unchanged(f"{web.url}/a.parquet", version)


@pytest.mark.parametrize("kind", KINDS)
def test_the_hub_relabelled_at_the_same_size(hub, folder, build, kind):
    for values in (FIRST, SECOND):
        write(folder, kind, values)
        assert delivered(build(hub, kind)) == values


def test_the_hub_gives_versions_and_listings_as_they_are_now(hub, folder):
    (folder / "a.tar").write_text("a")
    version = storage.version(f"{hub}/a.tar")
    assert version.is_known
    assert storage.version(f"{hub}/a.tar") == version
    for name in ("a.tar", "b.tar"):
        (folder / name).write_text("b")
    with pytest.raises(DataError, match="has changed"):
        storage.require_unchanged(f"{hub}/a.tar", version)
    assert storage.expand(f"{hub}/*.tar") == [f"{hub}/a.tar", f"{hub}/b.tar"]


def test_a_range_on_the_hub_is_one_request_for_those_bytes(hub, web, folder):
    (folder / "a").write_bytes(data := bytes(range(256)) * 4000)
    storage.read_range(f"{hub}/a", 0, 1)
    web.requests.clear()
    assert storage.read_range(f"{hub}/a", 1000, 500) == data[1000:1500]
    assert [span for _, _, span in web.requests] == ["bytes=1000-1499"]
