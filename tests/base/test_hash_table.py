import numpy as np
import pytest

from streamreg_base.hash_table import ABSENT, find, index_at, put, remove, room_of, table_of


@pytest.mark.parametrize("room", [1, 2, 7, 64])
def test_a_table_agrees_with_a_dict_as_keys_come_and_go(room):
    rng = np.random.default_rng(room)
    keys = np.append(rng.integers(1, 1 << 64, 2 * room, np.uint64), np.arange(1, room + 1, dtype=np.uint64))
    table, known = table_of(keys[:room], room, first=5), {key: 5 + at for at, key in enumerate(keys[:room])}
    assert room <= room_of(table) <= 2 * room
    with np.errstate(over="ignore"):
        for step, key in enumerate(rng.choice(keys, 1500)):
            assert index_at(table, find(table, key)) == known.get(key, ABSENT)
            if key in known:
                remove(table, key, known[key] + 1)
                assert index_at(table, find(table, key)) == known[key]
                remove(table, key, known.pop(key))
            elif len(known) < room_of(table):
                put(table, find(table, key), key, step)
                known[key] = step


def test_the_last_of_equal_keys_counts():
    table = table_of(np.array([9, 4, 9], np.uint64), 0)
    with np.errstate(over="ignore"):
        assert [index_at(table, find(table, np.uint64(key))) for key in (9, 4, 0)] == [2, 1, ABSENT]
