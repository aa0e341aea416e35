import pytest


def pytest_addoption(parser):
    parser.addoption("--every-seed", action="store_true", help="check every op with twenty seeds")


@pytest.fixture(scope="session")
def tricky(stage):
    return stage.parent / "tests/hosts/check/tricky.so"
