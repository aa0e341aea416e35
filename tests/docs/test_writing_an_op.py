"""Follows docs/writing-an-op.md word for word, in an empty directory and with an empty home."""

import os
import re
import shlex
import subprocess

BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SEPARATOR = "--- next block"


def as_script(language, code):
    if language == "python":
        return f"python -c {shlex.quote(code)}"
    if language == "sh":
        return code.replace(" && ", "\n")  # so that `set -e` sees each fail
    # What these print is held to the page, so their status need not be.
    return "\n".join(f"{line[2:]} || true" for line in code.splitlines() if line.startswith("$ "))


def settled(output):
    """Without what a machine's speed or its library's rounding may change."""
    return re.sub(r"(\.\d{3})\d+", r"\1", re.sub(r"\d+ cases", "some cases", output))


def test_each_command_works_and_prints_what_the_page_shows(root, stage, tmp_path):
    blocks = BLOCK.findall((root / "docs/writing-an-op.md").read_text())
    assert {language for language, _ in blocks} == {"sh", "console", "python"}
    home, work, site = (tmp_path / name for name in ("home", "work", "site"))
    for folder in (home, work, site):
        folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"HOME": str(home), "PIP_TARGET": str(site), "PIP_NO_INDEX": "1"}
    env["PATH"] = f"{stage / 'bin'}:{env['PATH']}"
    env["PYTHONPATH"] = f"{stage / 'python'}:{site}"

    script = f"\necho '{SEPARATOR}'\n".join(as_script(*block) for block in blocks)
    done = subprocess.run(
        ["bash", "-ec", script], cwd=work, env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for (language, code), output in zip(blocks, done.stdout.split(f"{SEPARATOR}\n"), strict=True):
        if language == "console":
            assert settled(output) == settled(re.sub(r"^\$ .*\n", "", code, flags=re.MULTILINE))
    assert (site / "demo/plugins/demo.so").is_file()
    assert (home / ".local/share/opdock/plugins/demo.so").is_file()
