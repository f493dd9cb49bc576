import numba
import numpy as np
import pytest
from numpy.typing import NDArray

from streamreg_base import deferred as deferring
from streamreg_base.compiled import compiled
from streamreg_base.deferred import compile_deferred, deferred

DATA = np.frombuffer(b"\x03\x04", np.uint8)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a function that makes a kernel and its rare path anew, as a new process would."""

    def start():
        @deferred
        def rare(data: NDArray[np.uint8], at: int) -> tuple[float, bool]:
            return data[at] / 2, at > 0

        @compiled
        def usual(data, at):
            return rare(data, np.int32(at)) if at >= 0 else (0.0, False)

        return usual, rare

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(deferring, "_LOADERS", [])
    return start


def test_a_rare_path_is_compiled_when_it_is_taken_and_then_loaded(start):
    for hits in (0, 1):
        usual, rare = start()
        assert usual(DATA, -1) == (0.0, False)
        assert not rare.signatures
        assert [usual(DATA, 0), usual(DATA, 1)] == [(1.5, False), (2.0, True)]
        assert usual.stats.cache_hits.total() == rare.stats.cache_hits.total() == hits


def test_rare_paths_can_be_compiled_ahead(start):
    _, rare = start()
    compile_deferred()
    assert len(rare.signatures) == 1


def test_an_interruption_while_it_compiles_reaches_the_caller(start, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    usual, rare = start()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rare, "compile", interrupt)
        usual(DATA, 0)
    assert usual(DATA, 0) == (1.5, False)


def test_an_array_of_another_kind_is_refused(start):
    with pytest.raises(numba.TypingError):
        start()[0](np.zeros(4, np.uint8)[::2], 0)
