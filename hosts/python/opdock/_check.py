"""`opdock check` as a function, for pytest."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields

from opdock._attributes import Path
from opdock._entry_points import program_environment
from opdock._errors import Error
from opdock._installation import PREFIX


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A fault that `check` has found, with a small input that shows it.

    fault: the kind of fault, such as "out-of-bounds-read".
    op, kernel: where it is.
    input: the arguments of the call that shows it.
    expected, actual: the right value, and the one that the kernel gave.
    command: a command line that repeats the call.
    """

    __module__ = "opdock"

    fault: str
    op: str
    message: str
    kernel: str
    input: str
    expected: str
    actual: str
    command: str
    backtrace: str = ""
    """Of a crash, with a line for each frame."""

    def __str__(self) -> str:
        details = [(field.name, getattr(self, field.name)) for field in fields(self)[3:]]
        lines = [
            f"  {name:10}" + text.replace("\n", "\n" + " " * 12) for name, text in details if text
        ]
        return "\n".join([f"{self.op}: {self.fault}: {self.message}", *lines])


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    """The result of `check`. It prints as a list of the findings and warnings."""

    __module__ = "opdock"

    statuses: dict[str, str]
    """For each op: "passed", "failed" or "not checked"."""
    findings: list[Finding]
    not_checked: list[str]
    """What was left out and why, also of ops that passed, such as kernels for an absent GPU."""
    warnings: list[str]

    def __str__(self) -> str:
        gaps = [f"not checked: {gap}" for gap in self.not_checked]
        return "\n".join([*map(str, self.findings), *gaps, *self.warnings])


class CheckError(Error, AssertionError):
    """A plugin has not passed its check. `report` has the details."""

    __module__ = "opdock"

    def __init__(self, report: CheckReport) -> None:
        super().__init__(str(report) or "the plugin has no op to check", "failed")
        self.report = report


def _place_of(function: Callable[..., object]) -> str:
    """FILE.py:FUNCTION, for the command that repeats a finding."""
    if not inspect.isfunction(function):
        return "FILE.py:FUNCTION"
    return f"{function.__code__.co_filename}:{function.__qualname__}"


def check(
    plugin: Path,
    *ops: str,
    reference: Mapping[str, Callable[..., object]] | None = None,
    seed: int = 0,
    cases: Iterable[str] | str = (),
    skip: Iterable[str] | str = (),
    plugins: Iterable[Path] | Path = (),
    timeout: float | None = None,
) -> CheckReport:
    """Tests the ops of a plugin file in child processes, as `opdock check` does.

    Raises CheckError if an op has a fault or can't be checked.

    ops: the ops to test. The default is all of the plugin's.
    reference: maps an op's name to a function that computes its outputs from NumPy arrays and
        attributes.
    seed: chooses the random inputs.
    cases: the only calls to try, such as "x=float32[2, 3], axis=1".
    skip: the stages to leave out, such as "gradient".
    plugins: files or directories with other ops that the plugin needs.
    timeout: the seconds after which a call counts as hung.
    """
    __tracebackhide__ = True  # pytest shows the caller's line
    command = [str(PREFIX / "bin/opdock"), "check", "--json", f"--seed={seed}"]
    if timeout is not None:
        command.append(f"--timeout={timeout}")
    for flag, given in (("--case", cases), ("--skip", skip), ("--plugin", plugins)):
        for value in [given] if isinstance(given, str | bytes | os.PathLike) else given:
            command += [flag, os.fsdecode(value)]
    for op, function in (reference or {}).items():
        if not callable(function):
            raise Error(f"the reference for {op} must be a function, not {function!r}")
        command += ["--reference", f"{op}={_place_of(function)}"]
    command += ["--", os.fsdecode(plugin), *ops]

    if reference:
        from opdock._reference import run_with_references

        done = run_with_references(command, reference, program_environment(), subprocess.PIPE)
    else:
        done = subprocess.run(command, capture_output=True, env=program_environment(), check=False)
    if not done.stdout:
        raise Error(done.stderr.decode(errors="replace").strip().removeprefix("opdock: "), "failed")
    result = json.loads(done.stdout)
    report = CheckReport(
        statuses={op["name"]: op["status"] for op in result["ops"]},
        findings=[Finding(**finding) for finding in result["findings"]],
        not_checked=[f"{op['name']}: {gap}" for op in result["ops"] for gap in op["not_checked"]],
        warnings=[f"{each['warning']}: {each['message']}" for each in result["warnings"]],
    )
    if done.returncode != 0:
        raise CheckError(report)
    return report
