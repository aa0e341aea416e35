"""The collectives on 2 ranks against MPI itself: from C++, and from Python against mpi4py."""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness

SIZES = {"4 KiB": 4 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
MPIRUN = [
    *("mpirun", "-n", "2", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm"),
    *("--bind-to", "hwthread", "--map-by", ":hwtcpus", "--mca", "mpi_yield_when_idle", "0"),
    *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
]


def time_in_python(rounds, batch, sizes):
    """What collective_timer.cc does. Both libraries write to an array that they are given."""
    import numpy as np
    from mpi4py import MPI

    from opdock import dist

    comm = MPI.COMM_WORLD

    def time_batch(call, calls):
        comm.Barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return comm.allreduce((time.perf_counter() - start) / calls, MPI.MAX)

    def compare(name, size, out, *peers):
        answers = []
        for call in peers:
            out.fill(comm.rank + 1)
            call()
            answers.append(out.copy())
        np.testing.assert_array_equal(*answers)
        calls = max(1, int(batch / time_batch(peers[1], 3)))
        for turn in range(rounds):
            times = {i: time_batch(peers[i], calls) for i in (turn % 2, 1 - turn % 2)}
            if comm.rank == 0:
                print(name, size, times[0], times[1])

    def compare_all(size):
        whole = np.arange(size // 4, dtype=np.float32) + comm.rank
        out, part = whole.copy(), whole[: whole.size // comm.size].copy()
        for name, raw, t, to in (
            ("all_reduce", comm.Allreduce, whole, out),
            ("reduce_scatter", comm.Reduce_scatter_block, whole, part),
            ("all_gather", comm.Allgather, part, out),
            ("all_to_all", comm.Alltoall, whole, out),
        ):
            op = getattr(dist, f"replicated_{name}")
            compare(name, size, to, lambda: op(t, out=to), lambda: raw(t, to))  # noqa: B023
        broadcast = dist.replicated_broadcast_
        compare("broadcast", size, out, lambda: broadcast(out), lambda: comm.Bcast(out))

    for size in sizes:
        compare_all(size)


def measure(*command):
    """For each collective and size: the median time of MPI, and the median ratio of a round."""
    rounds = collections.defaultdict(list)
    for line in subprocess.check_output([*MPIRUN, *map(str, command)], text=True).splitlines():
        name, size, ours, raw = line.split()
        rounds[name, int(size)].append((float(raw), float(ours) / float(raw)))
    return {key: [*map(statistics.median, zip(*each, strict=True))] for key, each in rounds.items()}


def print_table(title, results):
    print(f"\n| {title} | {' | '.join(SIZES)} |\n|---|{'---:|' * len(SIZES)}")
    for name in dict.fromkeys(name for name, _ in results):
        cells = [results[name, size] for size in SIZES.values()]
        print(f"| {name} |", " | ".join(f"{r:.2f} ({t * 1e6:,.1f} µs)" for t, r in cells), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31, help="batches for each library and case")
    parser.add_argument("--batch", type=float, default=0.005, help="seconds that a batch takes")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        sys.exit(time_in_python(options.rounds, options.batch, SIZES.values()))

    timer = Path(os.environ["OPDOCK_BUILD_DIR"], "tests/benchmarks/collective_timer")
    print(f"opdock's time over MPI's, and MPI's time, on {harness.describe_machine()}")
    arguments = (options.rounds, options.batch, *SIZES.values())
    print_table("C++", measure(timer / "collective_timer", *arguments))
    print_table("Python", measure(sys.executable, __file__, "--as-rank", *sys.argv[1:]))
