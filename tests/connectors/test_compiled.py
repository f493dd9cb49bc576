import subprocess
import sys

KERNEL = """
from streamreg_connectors.compiled import compiled
from streamreg_sample_constants import (
    FACTOR,
)

@compiled
def scaled(x):
    return FACTOR * x
"""


def test_the_cache_is_used_until_an_imported_module_changes(tmp_path):
    def call(factor):
        (tmp_path / "streamreg_sample_constants.py").write_text(f"FACTOR = {factor}\n")
        code = "from streamreg_sample import scaled; print(scaled(2), sum(scaled.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    (tmp_path / "streamreg_sample.py").write_text(KERNEL)
    assert [call(3), call(3), call(5)] == [["6", "0"], ["6", "1"], ["10", "0"]]
