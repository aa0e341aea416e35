"""Follows each page word for word, in a new directory and with an empty home."""

import doctest
import os
import re
import shlex
import shutil
import subprocess

import pytest
from docs.pages import PAGES, ROOT, blocks_of
from ranks import mpirun_command

SEPARATOR = "--- next block"
MPIRUN = f'mpirun() {{ command {" ".join(mpirun_command("$2"))} "${{@:3}}"; }}'


def steps_of(page):
    """Its Python blocks are one program, which runs in the place of the last."""
    blocks = [block for block in blocks_of(page) if block.is_run]
    earlier_python = [block for block in blocks if block.is_python][:-1]
    return [block for block in blocks if block not in earlier_python]


def as_script(block, page):
    if block.mark == "save as":
        return f"printf %s {shlex.quote(block.code)} > {block.file}"
    if block.language == "python":
        return shlex.join(["python", str(ROOT / "tests/docs/pages.py"), str(page)])
    if block.language == "sh":
        return block.code.replace(" && ", "\n")  # so that `set -e` sees each fail
    # What these print is held to the page, so their status need not be.
    commands = re.findall(r"^\$ (.*)", block.code, re.MULTILINE)
    return "\n".join(f"{{ {command}\n}} 2>&1 || true" for command in commands)


def settled(output):
    """Without what a machine's speed or its library's rounding may change."""
    return re.sub(r"(\.\d{3})\d+", r"\1", re.sub(r"\d+ cases", "some cases", output))


@pytest.mark.parametrize("page", list(filter(steps_of, PAGES)), ids=lambda page: page.name)
def test_each_block_works_and_prints_what_the_page_shows(
    page, stage, build_plugin, tmp_path, request
):
    steps = steps_of(page)
    script = f"\necho '{SEPARATOR}'\n".join(as_script(step, page) for step in steps)
    if "mpirun" in script:
        request.getfixturevalue("mpirun")  # which skips if there is none

    home, work, site = (tmp_path / name for name in ("home", "work", "site"))
    for folder in (home, work, site):
        folder.mkdir()
    shutil.copytree(ROOT / "samples", work / "samples")
    shutil.copy(build_plugin(ROOT / "samples/scale_rows/scale_rows.cc"), work / "demo.so")
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"HOME": str(home), "PIP_TARGET": str(site), "PIP_NO_INDEX": "1"}
    env["PATH"] = f"{stage / 'bin'}:{env['PATH']}"
    env["PYTHONPATH"] = f"{stage / 'python'}:{site}"

    done = subprocess.run(
        ["bash", "-ec", f"{MPIRUN}\n{script}"],
        cwd=work,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for step, output in zip(steps, done.stdout.split(f"{SEPARATOR}\n"), strict=True):
        if step.language == "console":
            shown = re.sub(r"^\$ .*\n", "", step.code, flags=re.MULTILINE)
            assert doctest.OutputChecker().check_output(
                settled(shown), settled(output), doctest.ELLIPSIS
            ), f"{page.name}:{step.line} prints:\n{output}"
