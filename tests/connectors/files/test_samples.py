import random

import numpy as np
import pytest

from streamreg_connectors.files.samples import Sample, hash_rows
from streamreg_connectors.records import Records


@pytest.mark.parametrize("count", [1, 16, 33, 64, 65, 129, 5000])
def test_a_sample_is_small_and_holds_its_rows_however_they_came(count):
    rows, generator = [b"%d,a" % n for n in range(count)], random.Random(count)
    sample = Sample.of({})
    while sample.rows < count:
        sample = sample.extended(Records.of(rows[sample.rows :][: generator.choice([1, 7, 300])]))
        sample = Sample.of({"sample": sample.to_json()})
    assert sample.places[[0, -1]].tolist() == [0, count - 1]
    assert min(count, 48) <= len(sample.hashes) <= 96
    assert np.array_equal(sample.hashes, hash_rows(Records.of(rows))[sample.places])


def test_spelling_does_not_count_but_values_do():
    same = [b"Lyon,5.70,3", b'"Lyon"; 5,7;3.0\r', b"Lyon\t5.7\t3\t"]
    others = [b"Lyon,5.07,3", b"Lyon,57,3", b"Lyon,5.7,30", b"Lyon,-5.7,3", b"Lyon,3,5.7", "Lyön,5.7,3".encode()]
    assert len(set(hash_rows(Records.of(same)).tolist())) == 1
    assert len(set(hash_rows(Records.of([same[0], *others])).tolist())) == 1 + len(others)
