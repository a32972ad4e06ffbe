"""HTTP and SFTP, against servers on loopback."""

import os
import signal
import socket
import socketserver
import threading
import time
from email.utils import formatdate
from shutil import copytree, make_archive

import fsspec
import pytest
import s3
from loopback import running, web_server
from support import assert_same, folder_spec, free_ports, refused

from batchwright import DataError, ServerError, registry, storage
from batchwright.storage import retrying


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def pauses(monkeypatch):
    """They are noted, and take no time."""
    monkeypatch.setattr(retrying, "pause", (taken := []).append)
    return taken


@pytest.fixture(scope="module")
def served(photos, tmp_path_factory):
    folder = copytree(photos, tmp_path_factory.mktemp("served") / "photos").parent
    for kind in ("zip", "tar"):
        make_archive(folder / "photos", kind, photos)
    (folder / "list.txt").write_text("photos/a/000.png 0\nphotos/b/001.png 1\n")
    (folder / "gap.txt").write_text("photos/a/000.png 0\nphotos/b/absent.png 1\n")
    return folder


@pytest.fixture
def web(served):
    with web_server(served) as server:
        yield server


def images(root, name, **more):
    spec = folder_spec(f"{root}/{name}", sampler="sequential", **more)
    if name.endswith(".txt"):
        spec |= {"dataset": {"type": "list_file", "path": f"{root}/{name}"}, "batch_size": 2}
    with registry.build(spec) as pipeline:
        return [batch["image"] for batch in pipeline]


@pytest.mark.parametrize("name", ["list.txt", "photos.zip", "photos.tar"])
def test_http_without_index_pages_and_with_a_passing_failure(web, served, name):
    web.failures += [503] * 3
    assert_same(images(web.url, name), images(served, name))


def test_http_from_forked_workers(web, served):
    loader = {"multiprocessing_context": "fork", "timeout": 30}
    assert_same(images(web.url, "photos.zip", loader=loader), images(served, "photos.zip"))


def test_http_names_what_is_absent_or_cannot_be_listed(web):
    refused({"dataset": {"type": "list_file", "path": f"{web.url}/gap.txt"}}, "gap.txt:2", "absent")
    refused(folder_spec(f"{web.url}/photos"), "cannot list", "list_file")
    refused(folder_spec(f"{web.url}/absent.zip"), "does not exist")


@pytest.mark.parametrize("name", ["photos.zip", "photos.tar"])
def test_http_without_ranges(web, served, name):
    web.has_ranges = False
    assert_same(images(web.url, "list.txt"), images(served, "list.txt"))
    refused(folder_spec(f"{web.url}/{name}"), "ignores Range requests")


@pytest.mark.parametrize(("status", "cause"), [(500, "500.*tried 4 times"), (401, "HTTP 401")])
@pytest.mark.parametrize("name", ["list.txt", "photos.zip"])
def test_a_lasting_http_failure_is_not_a_missing_file(web, name, status, cause):
    web.failures += [status] * 100
    with pytest.raises(ServerError, match=cause):
        images(web.url, name)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_busy_server_is_given_the_time_that_it_asks_for(web, pauses, caplog, status, as_date):
    web.failures += [status] * 6
    web.retry_after = formatdate(time.time() + 90, usegmt=True) if as_date else "90"
    assert storage.read_range(f"{web.url}/list.txt", 7, 5) == b"a/000"
    assert pauses == pytest.approx([90] * 6, abs=10)
    assert "is busy; waiting" in caplog.text


def test_a_server_that_asks_for_hours_is_not_waited_for(web, pauses):
    web.failures, web.retry_after = [429], "7200"
    with pytest.raises(ServerError, match=r"list\.txt: the server stays busy \(HTTP 429\)"):
        storage.read_bytes(f"{web.url}/list.txt")
    assert not pauses


@pytest.mark.parametrize("status", [401, 403, 429, 500])
@pytest.mark.parametrize("name", ["list.txt", "photos.zip", "photos.tar"])
def test_a_failing_server_is_never_a_broken_sample(web, name, status):
    kind = {"list.txt": "list_file", "photos.tar": "webdataset"}.get(name)
    spec = folder_spec(f"{web.url}/{name}", cache=False, loader={"on_error": "skip", "workers": 0})
    if kind:
        spec |= {"dataset": {"type": kind, "path": f"{web.url}/{name}"}, "batch_size": 2}
    with registry.build(spec) as pipeline:
        web.failures, web.retry_after = [status] * 10_000, "7200" if status == 429 else None
        with pytest.raises(ServerError, match=str(status)):
            list(pipeline)
        assert not pipeline.skipped


def test_an_interrupt_ends_the_wait_for_a_busy_server(web):
    web.failures, web.retry_after = [429] * 2, "500"
    main = threading.main_thread().ident
    threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        list(storage.read_each([f"{web.url}/list.txt", f"{web.url}/gap.txt"]))
    assert len(web.requests) <= 2


@pytest.fixture
def bucket(web, monkeypatch):
    """The same server as S3, with `photos` as a bucket, and without the client's own retries."""
    s3fs = pytest.importorskip("s3fs")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with s3.pointed_at(web.server_port):
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        s3fs.S3FileSystem.clear_instance_cache()
        yield "s3://photos"
    s3fs.S3FileSystem.clear_instance_cache()


def test_a_loose_file_on_s3_takes_one_request(web, bucket, served):
    assert storage.read_bytes(f"{bucket}/a/000.png") == (served / "photos/a/000.png").read_bytes()
    assert web.requests == [("GET", "/photos/a/000.png", None)]


def test_s3_is_waited_for_when_it_says_slow_down(web, bucket, pauses):
    web.failures += [503] * 6
    assert storage.read_range(f"{bucket}/a/000.png", 1, 3) == b"PNG"
    assert pauses == sorted(pauses)
    assert len(pauses) == 6


@pytest.fixture
def paramiko(monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "sftp", {"look_for_keys": False, "allow_agent": False})
    return pytest.importorskip("paramiko")


@pytest.mark.parametrize("scheme", ["http", "sftp"])
def test_a_closed_port(paramiko, scheme):
    with pytest.raises(DataError, match=r"me:\*\*\*@.*connect") as caught:
        storage.exists(f"{scheme}://me:secret@127.0.0.1:{free_ports(1)[0]}/a.zip")
    assert "secret" not in str(caught.value)


def test_sftp(paramiko, served):
    class Login(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            return paramiko.AUTH_SUCCESSFUL

        def check_channel_request(self, kind, chanid):
            return paramiko.OPEN_SUCCEEDED

    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            if not (file := served / path.lstrip("/")).exists():
                return paramiko.SFTP_NO_SUCH_FILE
            return paramiko.SFTPAttributes.from_stat(file.stat(), file.name)

        def list_folder(self, path):
            return [self.stat(f"{path}/{name}") for name in os.listdir(served / path.lstrip("/"))]

        def open(self, path, flags, attr):
            handle = paramiko.SFTPHandle()
            handle.readfile = (served / path.lstrip("/")).open("rb")
            return handle

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sessions.append(session := paramiko.Transport(self.request))
            session.add_server_key(key)
            session.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
            session.start_server(server=Login())
            session.join()

    key, sessions = paramiko.ECDSAKey.generate(), []
    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        url = f"sftp://me:dummy@127.0.0.1:{server.server_address[1]}"
        try:
            for name in ("photos", "list.txt", "photos.zip"):
                assert_same(images(url, name), images(served, name))
                sessions[0].close()  # The next read has to log in again.
        finally:
            for session in sessions:
                session.close()
