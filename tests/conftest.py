import gc
import logging
from pathlib import Path

import pytest

pytest_plugins = ["tests.broker"]

# What a test finds in the log must not depend on what is compiled already.
logging.getLogger("streamreg_base.compiled").disabled = True

LONGEST = (
    "cluster/test_ray.py",
    "end_to_end/",
    "connectors/kafka/test_outages.py",
    "api/test_contract.py",
    "deploy/",
    "connectors/kafka/",
    "cluster/",
    "docs/",
    "connectors/buckets/",
    "server/",
    "job/",
    "keys/",
    "learners/",
    "engine/",
    "intervals/",
    "trees/",
    "features/",
)
"""These run first, in this order, so that no worker is left with a long file at the end."""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        path = item.nodeid.removeprefix("tests/")
        return next((at for at, start in enumerate(LONGEST) if path.startswith(start)), len(LONGEST))

    items.sort(key=rank)
    # As the command line does. numba makes many objects, and each collection would walk all that is imported.
    gc.freeze()
    gc.set_threshold(5000, 10, 10)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "streams").is_dir():
        pytest.skip("the public streams are not in ../shared")
    return folder
