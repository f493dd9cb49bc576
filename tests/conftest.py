from pathlib import Path

import pytest

pytest_plugins = ["tests.broker"]


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "streams").is_dir():
        pytest.skip("the public streams are not in ../shared")
    return folder
