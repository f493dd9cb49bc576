import os
import subprocess
import sys

import numpy as np

from streamreg_base.compiled import compiled
from streamreg_connectors.formats.spans import RUN, list_ones


@compiled
def list_all(words, places):
    count = 0
    for at in range(len(words)):
        count = list_ones(words[at], 64 * at, places, count)
    return count


def test_set_bits_are_listed_as_numpy_lists_them():
    bits = np.random.default_rng(0).random((200, 64)) < np.linspace(0, 1, 200)[:, None]
    places = np.full(bits.sum() + RUN + 16, -1, np.int32)
    count = list_all(np.packbits(bits, bitorder="little").view(np.uint64), places)
    assert places[:count].tolist() == np.flatnonzero(bits).tolist()
    assert (places[count + RUN :] == -1).all()


def test_and_so_they_are_on_a_processor_without_wide_vectors():
    code = f"from {__name__} import *; test_set_bits_are_listed_as_numpy_lists_them()"
    plain = {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | plain, check=True)
