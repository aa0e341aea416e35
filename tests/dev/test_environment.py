"""When ./dev installs, and what it asks for. The installer is a stand-in that records calls."""

import pytest

from dev import environment, installer


@pytest.fixture
def installations(tmp_path, monkeypatch):
    (tmp_path / "build.yml").write_text("dependencies:\n  - gxx 14.*\n")
    (tmp_path / "test.yml").write_text("dependencies:\n  - pytest\n")
    monkeypatch.setattr(environment, "LAYERS", tmp_path)
    monkeypatch.setattr(environment, "SHARED_STATE", tmp_path)
    monkeypatch.setattr(environment, "PREFIX", tmp_path / "env")
    monkeypatch.setattr(environment, "STAMP", tmp_path / "env/stamp.json")
    calls = []
    monkeypatch.setattr(installer, "install", lambda prefix, specs: calls.append(specs))
    return calls


def test_an_environment_file_gives_conda_and_pip_requirements():
    text = """
    channels:
      - conda-forge
    dependencies:
      # A comment:
      - onednn >=3.13 *threadpool*  # Another.
      - pip:
          - ruff>=0.1
    """
    assert environment.parse_requirements(text) == (["onednn >=3.13 *threadpool*"], ["ruff>=0.1"])


def test_the_environment_grows_once_and_never_shrinks(installations):
    for layers in (["build"], ["build"], ["build", "test"], ["build"], ["build", "test"]):
        environment.update(*layers)
    assert installations == [["gxx 14.*"], ["gxx 14.*", "pytest"]]


def test_a_changed_layer_is_updated_even_if_the_command_does_not_need_it(installations, tmp_path):
    environment.update("build", "test")
    (tmp_path / "test.yml").write_text("dependencies:\n  - pytest >=9\n")
    environment.update("build")
    assert installations[1:] == [["gxx 14.*", "pytest >=9"]]


def test_an_interrupted_installation_is_repaired_by_the_next_run(installations, monkeypatch):
    def interrupt(prefix, specs):
        raise KeyboardInterrupt

    environment.update("build")
    with monkeypatch.context() as patch:
        patch.setattr(installer, "install", interrupt)
        with pytest.raises(KeyboardInterrupt):
            environment.update("build", "test")
    environment.update("build")
    assert installations == [["gxx 14.*"], ["gxx 14.*"]]


def test_the_flags_of_an_activated_environment_do_not_reach_the_build(monkeypatch):
    monkeypatch.setenv("LDFLAGS", "-L/elsewhere")
    assert "LDFLAGS" not in environment.variables()
