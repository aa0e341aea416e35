#!/usr/bin/env python3
"""Runs all that needs a GPU, goes on past failures, and ends with a table.

A stage is a file in this folder or below, in a process of its own:
  test_*.py           runs under pytest
  kernels/test_*.py   runs under compute-sanitizer too
  bench_*.py          runs as a script, with the GPU to itself

The exit status is 0 if nothing has failed, 1 if anything has, and 3 if there is no GPU.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# For all the stages of a phase together.
SECONDS = {"tests": 140, "sanitizer": 150, "benchmarks": 170}
SANITIZER_STATUS = 86
# Each kernel of the plugin and of the sample has one of these in its mangled name.
OUR_KERNELS = ["opdock", "rms_norm"]


@dataclass
class Stage:
    name: str
    command: list
    is_pytest: bool = True


@dataclass
class Outcome:
    name: str
    verdict: str  # "passed", "skipped", or in capitals how it has failed
    detail: str = ""
    seconds: float = 0


def find_stages(folder, sanitizer):
    """By phase."""

    def named(pattern):
        files = sorted(folder.glob(pattern))
        return [(str(file.relative_to(folder).with_suffix("")), file) for file in files]

    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "-v"]
    # Probing for what is absent, as the CUDA runtime does, counts as an API error.
    watch = [sanitizer, "--report-api-errors=no", f"--error-exitcode={SANITIZER_STATUS}"]
    watch.append("--target-processes=application-only")
    # cuBLASLt's and CUB's kernels are slow to check, and are not ours to mend.
    for part in OUR_KERNELS:
        watch += ["--kernel-name", f"kns={part}"]
    # racecheck is slow, and what it looks for is the same in every dtype.
    tools = {"memcheck": [], "racecheck": ["-k", "not float16 and not float64 and not complex"]}
    return {
        "tests": [Stage(name, [*pytest, file]) for name, file in named("**/test_*.py")],
        "sanitizer": [
            Stage(f"{tool} {name}", [*watch, f"--tool={tool}", *pytest, *choice, file])
            for tool, choice in tools.items()
            for name, file in named("kernels/test_*.py")
        ],
        "benchmarks": [
            Stage(name, [sys.executable, "-u", file], False) for name, file in named("bench_*.py")
        ],
    }


def run_stage(stage, logs, deadline):
    log = logs / (re.sub(r"\W+", "-", stage.name) + ".log")
    report = log.with_suffix(".xml")
    report.unlink(missing_ok=True)
    command = [*stage.command, *([f"--junitxml={report}"] if stage.is_pytest else [])]
    if shutil.which(command[0]) is None:
        return Outcome(stage.name, "skipped", f"{command[0]} is not installed")
    start = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
        )
    try:
        verdict, detail = judge(process.wait(max(deadline - start, 0)), report, log)
    except subprocess.TimeoutExpired:
        verdict, detail = "TIMED OUT", last_line(log)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return Outcome(stage.name, verdict, detail, time.monotonic() - start)


def judge(status, report, log):
    if status < 0:
        return "CRASHED", signal.strsignal(-status)
    if status == SANITIZER_STATUS or not report.exists():
        return "FAILED" if status else "passed", last_line(log)
    suite = ElementTree.parse(report).find("testsuite")
    failed = int(suite.get("failures")) + int(suite.get("errors"))
    skipped = int(suite.get("skipped"))
    passed = int(suite.get("tests")) - failed - skipped
    detail = f"{passed} passed, {failed} failed, {skipped} skipped"
    if failed or status not in (0, 5):  # 5: there was no test to run
        return "FAILED", detail
    return "passed" if passed else "skipped", detail


def last_line(log):
    return ["", *log.read_text(errors="replace").strip().splitlines()][-1][:100]


def run_phase(stages, logs, seconds, workers):
    """Stages that run one at a time share out the time that is left, so that all get some."""
    deadline = time.monotonic() + seconds

    def run(index):
        now = time.monotonic()
        share = (deadline - now) / (len(stages) - index if workers == 1 else 1)
        outcome = run_stage(stages[index], logs, now + share)
        print(f"{outcome.name}: {outcome.verdict}", flush=True)
        return outcome

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run, range(len(stages))))


def table(outcomes):
    rows = [("Stage", "Result", "Seconds", ""), ("---", "---", "---:", "---")]
    rows += [(o.name, o.verdict, f"{o.seconds:.0f}", o.detail) for o in outcomes]
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"| {a:<{width}} | {b:<9} | {c:>7} | {d} |" for a, b, c, d in rows)


def prepend(variable, *folders):
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(variable)]))


def switch_to_supported_python():
    """Any python3 may start the runner, but the native module needs Python 3.12 or later."""
    if sys.version_info < (3, 12):
        python = next(filter(None, (shutil.which(f"python3.{n}") for n in range(12, 30))), None)
        if python is None:
            sys.exit("run: this build needs Python 3.12 or later, but none is on PATH")
        os.execv(python, [python, *sys.argv])
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"run: this needs NumPy, which {sys.executable} lacks")


def pack(logs):
    """One file to send back, without the plugin cache."""
    archive = logs.with_name(f"{logs.name}.tar.gz")
    with tarfile.open(archive, "w:gz") as packed:
        for file in filter(Path.is_file, sorted(logs.iterdir())):
            packed.add(file, f"{logs.name}/{file.name}")
    return archive


def set_up_environment(build, logs):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    prepend("PYTHONPATH", build / "stage/python", ROOT / "tests/benchmarks")
    prepend("PATH", build / "stage/bin", toolkit / "bin")
    # One process must not mix two versions of cuBLAS or NCCL, so PyTorch's own come first.
    wheels = importlib.util.find_spec("nvidia")
    tops = wheels.submodule_search_locations if wheels else []
    folders = [Path(top, name, "lib") for top in tops for name in ("cu13", "nccl")]
    prepend("LD_LIBRARY_PATH", *filter(Path.is_dir, [*folders, toolkit / "lib64"]))
    os.environ.update(XDG_CACHE_HOME=str(logs / "cache"), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def describe_machine():
    """What `opdock doctor` and nvidia-smi say, and whether there is a GPU."""
    commands = [["opdock", "doctor"]]
    if shutil.which("nvidia-smi"):
        commands.append(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv"])
    text = "\n".join(
        subprocess.run(c, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        for c in commands
    )
    return text, "devices: cpu, cuda" in text


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="run the stages whose names match")
    parser.add_argument("--logs", type=Path, default="gpu-logs", help="a folder for all output")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    options = parser.parse_args()
    build = Path(os.environ.setdefault("OPDOCK_BUILD_DIR", str(ROOT / "build")))
    switch_to_supported_python()
    logs = options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    set_up_environment(build, logs)
    machine, has_gpu = describe_machine()
    print(machine, flush=True)

    outcomes, figures = [], ""
    for phase, found in find_stages(HERE, "compute-sanitizer").items():
        stages = [stage for stage in found if re.search(options.pattern, stage.name)]
        if not has_gpu:
            outcomes += [Outcome(stage.name, "skipped", "there is no GPU") for stage in stages]
            continue
        workers = 1 if phase == "benchmarks" else len(os.sched_getaffinity(0))
        outcomes += run_phase(stages, logs, SECONDS[phase] * options.patience, workers)
        if phase == "benchmarks":
            figures = "".join((logs / f"{stage.name}.log").read_text() + "\n" for stage in stages)
    if not outcomes:
        sys.exit(f"run: no stage matches {options.pattern!r}")
    summary = f"{figures}{table(outcomes)}\n"
    (logs / "summary.md").write_text(f"{machine}\n{summary}")
    print(f"\n{summary}\nThis, and the output of each stage, is in {logs} and in {pack(logs)}")
    if not has_gpu:
        sys.exit(3)
    sys.exit(any(outcome.verdict.isupper() for outcome in outcomes))


if __name__ == "__main__":
    main()
