"""The build directory of one CMake preset."""

from __future__ import annotations

import os
import re
import shutil

from dev import environment
from dev.checkout import PREFIX, ROOT, STATE
from dev.process import locked, run_step

_IDLE_LINES = re.compile(r"ninja: no work to do|.*Re-checking globbed directories")


class BuildTree:
    def __init__(self, preset: str = "release") -> None:
        self.preset = preset
        self.directory = STATE / ("build" if preset == "release" else f"build-{preset}")

    def build(self, *targets: str) -> None:
        """Brings `targets`, or the default ones, up to date; silently if they already are."""
        command = ["cmake", "--build", str(self.directory)]
        if targets:
            command += ["--target", *targets]
        with locked(self.directory.with_suffix(".lock")):
            self._configure()
            run_step(command, environment.variables(), hide=_IDLE_LINES)

    def variables(self) -> dict[str, str]:
        """Environment variables under which the staged installation is the one in use."""
        variables = environment.variables()
        for name, folder in (("PATH", "stage/bin"), ("PYTHONPATH", "stage/python")):
            entries = (str(self.directory / folder), variables.get(name))
            variables[name] = os.pathsep.join(filter(None, entries))
        return {**variables, "OPDOCK_BUILD_DIR": str(self.directory)}

    def _configure(self) -> None:
        stamp = self.directory / "configured-for.txt"
        presets = (ROOT / "CMakePresets.json").read_text()
        inputs = f"{ROOT}\n{PREFIX}\n{environment.STAMP.stat().st_mtime_ns}\n{presets}"
        if stamp.exists() and stamp.read_text() == inputs:
            return
        # Packages keep their files' original times, so Ninja can't see that a header was
        # replaced. Starting over is safe, and ccache makes it cheap.
        shutil.rmtree(self.directory, ignore_errors=True)
        tests = "ON" if "test" in environment.installed_layers() else "OFF"
        run_step(
            ["cmake", "-S", ROOT, "--preset", self.preset, f"-DOPDOCK_BUILD_TESTS={tests}"],
            environment.variables(),
        )
        stamp.write_text(inputs)
