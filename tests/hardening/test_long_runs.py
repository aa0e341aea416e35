"""Caches are bounded and nothing leaks, however long a process calls ops."""

import subprocess
import sys

# In a process of its own, where nothing else allocates. Ten calls a round, one of which fails.
SOAK = """
import ctypes, random
import numpy as np
import opdock
from opdock import ops

class Heap(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_int * 10)]

def bytes_in_use():
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = Heap
    fields = libc.mallinfo().fields
    return fields[4] + fields[7]  # in mapped blocks, and in the heap's

data = np.ones(4096, np.float32)
rng = random.Random(0)

def run(rounds):
    for _ in range(rounds):
        b, m, n = rng.randint(1, 12), rng.randint(1, 18), rng.randint(2, 18)
        x = data[: b * m * n].reshape(b, m, n)
        y = ops.add(x, x[0])
        ops.scale(y, rng.random())
        ops.softmax(ops.relu(y), axis=rng.randrange(3))
        ops.concat(ops.split(y, [1, -1], 2), 2)
        ops.sum(y.T, [rng.randrange(3)])
        opdock.einsum(rng.choice(["bij,bkj->bik", "bij,cij->bc"]), x, y)
        ops.nonzero(y[0, 0])
        try:
            ops.matmul(x, data[: n + 1])
        except opdock.Error:
            pass
    return bytes_in_use()

print(run(25_000), run(75_000))
"""


def test_a_million_mixed_calls_with_changing_shapes_leave_memory_level():
    environment = {"PYTHONMALLOC": "malloc", "OPDOCK_NUM_THREADS": "1"}
    command = ["env", *map("=".join, environment.items()), sys.executable, "-c", SOAK]
    warm, last = map(int, subprocess.check_output(command).split())
    assert warm > 0
    # The smallest block that malloc gives, leaked by one of the ten calls, would be over 2 MiB.
    assert last - warm < 2**20
