"""Processes under mpirun that run the tests' functions. As a program, this is one of them."""

import functools
import importlib.util
import inspect
import os
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection, wait


def mpirun_command(count):
    """On shared memory alone. Ranks may outnumber the cores, so those that wait give way."""
    settings = {"pml": "ob1", "btl": "self,sm", "mpi_yield_when_idle": "1"}
    return [
        *("mpirun", "-n", str(count), "--oversubscribe", "--bind-to", "none"),
        *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
        *(word for setting in settings.items() for word in ("--mca", *setting)),
    ]


class Ranks:
    """Starts its processes at the first call, and again after one in which a rank has raised."""

    def __init__(self, count, folder):
        self.count = count
        self._folder = folder
        self._job = None

    def __call__(self, function, *args):
        """Calls a top-level function of a test module on each rank, and returns their results."""
        if self._job is None:
            self._start()
        for requests in self._requests:
            requests.send((inspect.getfile(function), function.__name__, args))
        results = {}
        try:
            while len(results) < self.count:
                assert self._job.poll() is None, "the ranks have ended"
                for replies in wait(self._replies, timeout=1):
                    rank = self._replies.index(replies)
                    failure, results[rank] = replies.recv()
                    assert failure is None, f"on rank {rank} of {self.count}:\n{failure}"
        except BaseException:
            self._job.terminate()
            self.close()
            print((self._folder / "output").read_text(errors="replace"))
            raise
        return [results[rank] for rank in range(self.count)]

    def _start(self):
        def pipe(name):
            (self._folder / name).unlink(missing_ok=True)
            os.mkfifo(self._folder / name)
            return Connection(os.open(self._folder / name, os.O_RDWR))

        self._requests = [pipe(f"requests{rank}") for rank in range(self.count)]
        self._replies = [pipe(f"replies{rank}") for rank in range(self.count)]
        with open(self._folder / "output", "w") as output:
            self._job = subprocess.Popen(
                [*mpirun_command(self.count), sys.executable, __file__, self._folder],
                env={"OPDOCK_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def close(self):
        if self._job is not None:
            for connection in self._requests + self._replies:
                connection.close()
            self._job.wait()
            self._job = None


@functools.cache
def _module(path):
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location(inspect.getmodulename(path), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _serve(folder):
    from opdock import dist

    dist.init()
    requests = Connection(os.open(f"{folder}/requests{dist.rank()}", os.O_RDONLY), writable=False)
    replies = Connection(os.open(f"{folder}/replies{dist.rank()}", os.O_WRONLY), readable=False)
    while True:
        try:
            path, name, args = requests.recv()
        except EOFError:
            return
        try:
            replies.send((None, getattr(_module(path), name)(*args)))
        except BaseException:
            replies.send((traceback.format_exc(), None))


if __name__ == "__main__":
    _serve(sys.argv[1])
