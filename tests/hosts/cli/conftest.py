import numpy as np
import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, which holds x.npy (float32, 2 by 3) and w.npy (float32, 3)."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(6, dtype="f").reshape(2, 3))
    np.save("w.npy", np.array([1, -2, 0.5], "f"))
    return tmp_path


@pytest.fixture(scope="session")
def ops_plugin(stage):
    return stage.parent / "tests/hosts/cli/cli_test_ops.so"


@pytest.fixture
def run(cli, folder, ops_plugin, stage):
    """`opdock run`, in `folder`, with the test ops and the samples."""
    plugins = ["-p", ops_plugin, "-p", stage.parent / "tests/samples"]
    return lambda *arguments, **keywords: cli("run", *plugins, *arguments, **keywords)


@pytest.fixture
def refusal(run, folder):
    """The message of a run that must fail, print no result, and leave every file as it was."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def refuse(*arguments, **keywords):
        before = files()
        result = run(*arguments, status=1, **keywords)
        assert files() == before
        assert result.stdout == ""
        assert result.stderr.startswith("opdock: ")
        return result.stderr

    return refuse
