import logging
from pathlib import Path

import pytest

pytest_plugins = ["tests.broker"]

# What a test finds in the log must not depend on what is compiled already.
logging.getLogger("streamreg_base.compiled").disabled = True


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "streams").is_dir():
        pytest.skip("the public streams are not in ../shared")
    return folder
