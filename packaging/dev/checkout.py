"""Where things are in this checkout."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STATE = ROOT / ".dev"

# Worktrees may link to one environment. Its lock and the caches sit beside the real one, so
# they are shared along with it.
PREFIX = (STATE / "env").resolve()
SHARED_STATE = PREFIX.parent


def source_files() -> list[Path]:
    """Every file that is committed or could be, but for the frozen copies of releases."""
    options = ["-z", "--cached", "--others", "--exclude-standard", ":!tests/compatibility/[0-9]*"]
    listing = subprocess.check_output(["git", "ls-files", *options], cwd=ROOT)
    paths = {ROOT / name for name in os.fsdecode(listing).split("\0")}
    return sorted(path for path in paths if path.is_file())
