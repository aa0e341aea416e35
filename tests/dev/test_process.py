import fcntl
import re

import pytest

from dev.process import DevError, locked, run_step


def test_a_step_writes_only_to_stderr_and_hides_idle_lines(capfd):
    run_step(["printf", r"no work\ncompiling\n"], hide=re.compile("no work"))
    assert capfd.readouterr() == ("", "compiling\n")


def test_a_failed_step_names_its_program_and_status():
    with pytest.raises(DevError, match="sh failed with status 3"):
        run_step(["sh", "-c", "exit 3"])


def test_a_lock_excludes_others_until_its_block_ends(tmp_path):
    with (tmp_path / "lock").open("w") as other:
        with locked(tmp_path / "lock"), pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
