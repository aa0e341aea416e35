"""samples/server, run from a directory that is updated as Kubernetes updates a ConfigMap."""

import contextlib
import hashlib
import itertools
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

GAINS = {"1.0.0": 2, "2.0.0": 3}


@pytest.fixture(scope="module")
def build(root, stage, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    configure = ["-GNinja", "-S", root / "samples/server", f"-DCMAKE_PREFIX_PATH={stage}"]
    subprocess.run(["cmake", *configure, "-B", folder], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def releases(build, cli):
    """By version, a folder with the plugin and its lock."""
    folders = {version: build / version for version in GAINS}
    for version, folder in folders.items():
        folder.mkdir(0o755)
        shutil.copy(build / f"gain_{version[0]}.so", folder / "gain.so")
        cli("lock", "--isolated", "-p", folder, "-o", folder / "opdock.lock")
    return folders


class ConfigMap:
    """Its files are links through `..data`, which one rename points to a new hidden folder."""

    def __init__(self, path, release):
        self.path, self.numbers, self.current = path, itertools.count(), None
        path.mkdir()
        path.chmod(0o1777)
        self.update(release)
        for file in release.iterdir():
            (path / file.name).symlink_to(f"..data/{file.name}")

    def update(self, release):
        previous, self.current = self.current, self.path / f"..{next(self.numbers)}"
        shutil.copytree(release, self.current)
        (self.path / "..data_tmp").symlink_to(self.current.name)
        (self.path / "..data_tmp").replace(self.path / "..data")
        if previous:
            shutil.rmtree(previous)


@contextlib.contextmanager
def client(path):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("r") as replies:
        connection.settimeout(60)
        connection.connect(str(path))

        def ask(request):
            connection.sendall(f"{request}\n".encode())
            return replies.readline().rstrip("\n")

        yield ask


@pytest.fixture
def volume(releases, tmp_path):
    return ConfigMap(tmp_path / "volume", releases["1.0.0"])


@pytest.fixture
def address(build, volume, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "socket"
    command = [build / "server", volume.path / "opdock.lock", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "ready\n"
            yield path
        finally:
            server.kill()


def test_every_call_across_200_swaps_names_the_build_that_computed_it(releases, volume, address):
    replies = {}
    for version, gain in GAINS.items():
        digest = hashlib.sha256((releases[version] / "gain.so").read_bytes()).hexdigest()
        replies[version] = f"ok {version} {digest} {gain} {5 * gain}"
    stop = threading.Event()

    def keep_calling():
        seen = set()
        with client(address) as ask:
            while not stop.is_set():
                seen.add(ask("call 1 5"))
        return seen

    with ThreadPoolExecutor(2) as pool, client(address) as ask:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            for version in ["2.0.0", "1.0.0"] * 100:
                volume.update(releases[version])
                assert ask("reload") == f"ok replaced audio {version}"
                assert ask("call 1 5") == replies[version]
        finally:
            stop.set()
    assert [caller.result() for caller in callers] == [set(replies.values())] * 2


def test_a_plugin_that_its_lock_does_not_list_never_serves(build, releases, volume, address):
    shutil.copy(releases["2.0.0"] / "gain.so", volume.current / "gain.so")
    with client(address) as ask:
        assert f"{volume.path}/gain.so: it has changed since it was locked" in ask("reload")
        assert ask("call 1").startswith("ok 1.0.0 ")
        assert ask("call one") == "error call takes numbers"
    command = [build / "server", volume.path / "opdock.lock", f"{address}2"]
    start = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert start.returncode == 1
    assert "gain.so: it has changed since it was locked" in start.stderr


def test_a_server_takes_over_the_socket_of_a_dead_one_only(build, volume, address):
    command = [build / "server", volume.path / "opdock.lock"]
    second = subprocess.run([*command, address], capture_output=True, text=True, timeout=60)
    assert "Address already in use" in second.stderr
    for _ in range(2):
        with subprocess.Popen([*command, f"{address}2"], stdout=subprocess.PIPE) as server:
            first_line = server.stdout.readline()
            server.kill()
        assert first_line == b"ready\n"
