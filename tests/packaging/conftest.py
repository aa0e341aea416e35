"""The packages that `./dev package` made, and a user who has our environment on no path."""

import os
import re
import subprocess

import pytest

SYSTEM_PATH = "/usr/bin:/bin"


class User:
    """Has a home, the system's programs, and one more folder of programs."""

    def __init__(self, home, programs):
        self.home = home
        self.variables = {"HOME": str(home), "PATH": f"{programs}:{SYSTEM_PATH}"}

    def run(self, *command, quiet=True, **variables):
        """Gives the command's output. It must succeed, and if `quiet` write nothing to stderr."""
        result = subprocess.run(
            command, cwd=self.home, env=self.variables | variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert not (quiet and result.stderr), result.stderr
        return result.stdout

    def pip(self, *arguments, **variables):
        """With the index, proxy, certificates and cache of whoever runs the tests."""
        setting = re.compile("HOME|PIP_.*|.*_proxy|SSL_.*|REQUESTS_.*", re.IGNORECASE)
        settings = {name: value for name, value in os.environ.items() if setting.fullmatch(name)}
        return self.run("python", "-m", "pip", *arguments, quiet=False, **settings | variables)


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    """new_user("venv/bin") has that folder of its home first on PATH."""

    def make(programs):
        home = tmp_path_factory.mktemp("user")
        return User(home, home / programs)

    return make


@pytest.fixture(scope="session")
def package(root):
    def find(pattern):
        found = sorted((root / ".dev/packages").glob(pattern))
        if not found:
            pytest.skip("there are no packages; `./dev package` makes them")
        return found[-1]

    return find
