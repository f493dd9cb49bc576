import subprocess
import sys

import pytest

KERNEL = """
from streamreg_base.compiled import compiled
from streamreg_sample_constants import (
    FACTOR,
)

@compiled
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Gives the kernel's answer in a new process, and whether it came from the cache."""

    def call(factor):
        (tmp_path / "streamreg_sample_constants.py").write_text(f"FACTOR = {factor}\n")
        code = "from streamreg_sample import scaled; print(scaled(2), sum(scaled.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "streamreg_sample.py").write_text(KERNEL)
    return call


def test_the_cache_is_used_until_an_imported_module_changes(call):
    assert [call(3), call(3), call(5)] == [["6", "0"], ["6", "1"], ["10", "0"]]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_that_a_power_cut_emptied_is_written_again(call, tmp_path, suffix):
    call(3)
    next(tmp_path.glob(f"__pycache__/*.{suffix}")).write_bytes(b"")
    assert [call(3), call(3)] == [["6", "0"], ["6", "1"]]
