"""Start-up with many cached plugins, against opening them all. Each time is from a new process."""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

import harness

SAMPLE = Path(__file__).resolve().parents[2] / "samples/rms_norm/rms_norm.cc"
TIMER = Path(os.environ["OPDOCK_BUILD_DIR"]) / "tests/benchmarks/startup_timer/startup_timer"
PLACEHOLDER = "plugin_000000"
# The words that startup_timer takes, and their columns. The first is the subject.
WAYS = {"start": "Cached start", "open": "Start, open all", "dlopen": "Bare dlopen"}


def build_sample(folder):
    source = folder / "sample.cc"
    source.write_text(SAMPLE.read_text().replace("PLUGIN(sample,", f"PLUGIN({PLACEHOLDER},"))
    flags = shlex.split(subprocess.check_output(["opdock", "config", "--cflags"], text=True))
    command = ["c++", "-std=c++17", "-O2", "-shared", "-fPIC", *flags, source]
    subprocess.run([*command, "-o", folder / "sample.so"], check=True)
    return (folder / "sample.so").read_bytes()


def fill(directory, sample, count):
    """Each plugin is the sample's bytes with another name in them."""
    directory.mkdir(0o755)
    for i in range(count):
        file = directory / f"plugin_{i:06}.so"
        file.write_bytes(sample.replace(PLACEHOLDER.encode(), file.stem.encode()))
        file.chmod(0o755)


def milliseconds(way, directory):
    return 1000 * float(subprocess.check_output([TIMER, way, directory]))


def measure(directory, count, rounds):
    first = milliseconds("start", directory)
    turns = [
        {way: milliseconds(way, directory) for way in [*WAYS, "reload"]} for _ in range(rounds)
    ]
    median = {way: statistics.median(turn[way] for turn in turns) for way in turns[0]}
    subject, *others = WAYS
    return {
        "Plugins": f"{count}",
        **{title: f"{median[way]:.1f} ms" for way, title in WAYS.items()},
        **{f"Ratio to {way}": f"{median[way] / median[subject]:.1f}" for way in others},
        "Cached, each": f"{1000 * median[subject] / count:.0f} µs",
        "First start": f"{first:.0f} ms",
        "Idle reload": f"{median['reload']:.2f} ms",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000], help="of plugins")
    parser.add_argument("--rounds", type=int, default=11, help="whose median is the result")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        sample = build_sample(folder)
        rows = []
        for count in options.counts:
            fill(folder / str(count), sample, count)
            rows.append(measure(folder / str(count), count, options.rounds))
    print(harness.describe_machine(), end="\n\n")
    for cells in [rows[0], ["---:"] * len(rows[0]), *(row.values() for row in rows)]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
