import fcntl
import subprocess
import sys
import textwrap
import time

import numba
import pytest

from streamreg_base.compiled import compiled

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

    def call(factor, install="."):
        folder = tmp_path / install
        folder.mkdir(exist_ok=True)
        (folder / "streamreg_sample.py").write_text(textwrap.dedent(KERNEL))
        (folder / "streamreg_sample_constants.py").write_text(f"FACTOR = {factor}\n")
        code = "from streamreg_sample import scaled; print(scaled(2), sum(scaled.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder, text=True).split()

    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return call


def test_the_cache_is_used_until_an_imported_module_changes(call):
    assert [call(3), call(3), call(5)] == [["6", "0"], ["6", "1"], ["10", "0"]]


def test_another_install_of_the_same_source_shares_the_chosen_folder(call, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    assert [call(3, "old"), call(3, "new"), call(5, "newer")] == [["6", "0"], ["6", "1"], ["10", "0"]]


def test_a_process_whose_source_is_replaced_stores_no_old_code_as_new(call, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    call(3)
    code = """if True:
        import pathlib, time, streamreg_base.compiled, streamreg_sample_constants as constants
        time.sleep(0.05)  # A file's times are coarser than the clock.
        pathlib.Path(constants.__file__).write_text("FACTOR = 5\\n")
        from streamreg_sample import scaled
        assert scaled(2) == 6
    """
    subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, check=True)
    assert call(5) == ["10", "0"]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "a page zeroed": lambda data: data[:100] + bytes(len(data[100:4196])) + data[4196:],
    "a bit flipped": lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a function that makes the kernel anew, as a new process would, with its cache in `tmp_path`."""

    def start():
        def tripled(x):
            return 3 * x

        return compiled(tripled)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return start


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_file_is_written_again(start, tmp_path, damage):
    start()(2)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    kernels = [start(), start()]
    assert [(kernel(2), kernel.stats.cache_hits.total()) for kernel in kernels] == [(6, 0), (6, 1)]


def test_a_data_file_of_another_signature_is_not_run(start, tmp_path):
    start()(2)
    (file,) = tmp_path.rglob("*.nbc")
    for_integers = file.read_bytes()
    file.unlink()
    start()(0.5)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(for_integers)
    assert start()(0.5) == 1.5


def test_it_waits_for_another_process_that_compiles_the_same_code(start, tmp_path, monkeypatch):
    start()(2)
    (file,) = tmp_path.rglob("*.nbc")
    code = file.read_bytes()
    file.unlink()
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        monkeypatch.setattr(time, "sleep", lambda _: (file.write_bytes(code), lock.close()))
        kernel = start()
        assert (kernel(2), kernel.stats.cache_hits.total()) == (6, 1)
    assert not list(tmp_path.rglob("*.lock"))


def test_it_does_not_wait_for_ever(start, tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg_base.compiled._LONGEST_WAIT", 0.05)
    kernel = start()
    with kernel.cache_file((numba.int64,)).with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert kernel(2) == 6


def test_a_function_from_the_cache_can_be_compiled_into_a_new_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def callee():
        def tripled(x):
            return 3 * x

        return compiled(tripled)

    assert callee()(2) == 6
    loaded = callee()
    assert compiled(lambda x: loaded(x) + 1)(2) == 7
    assert loaded.stats.cache_hits.total() == 1
