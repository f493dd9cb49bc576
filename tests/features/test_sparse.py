"""Maps of sparse features give the same terms whether they are read by namespace or name by name."""

import random

import pyarrow as pa
import pytest

from streamreg.features.read import values
from streamreg.features.read.sparse import sparse_terms
from tests.features.encoding import batch, learn, make


def maps(bare_names):
    rng = random.Random(0)
    spaces = ["a^", "ab^", "A.x^", "user^", "é^", "b^c^", ""]
    names = ["7.0", " x", "id=", "", "long" * 9, *map(str, range(20))]
    rows = [
        [(rng.choice(spaces) + rng.choice(names), rng.choice([1.0, -2.5, 0.0, None])) for _ in range(rng.randrange(7))]
        + [(f"bare{row}", 1.0)] * (row < bare_names)
        for row in range(1200)
    ]
    column = pa.array(
        [None if at % 50 == 7 else row for at, row in enumerate(rows)], pa.map_(pa.string(), pa.float64())
    )
    return batch({"": column[3:], "y": [1.0] * 1197})


@pytest.mark.parametrize(
    ("options", "bare_names", "is_quick"),
    [
        ({"cross": ["a:user", "b*:b*"], "max_categories": 300}, 100, True),
        ({"ignore": ["a", "bare1*"]}, 100, True),
        ({"features": ["USER", "b", "3"]}, 0, True),
        ({"ignore": ["a"]}, 1200, False),
        ({"ignore": ["user^3"]}, 0, False),
        ({"cross": ["*3:a"]}, 0, False),
        ({"categorical": ["user"]}, 0, False),
    ],
)
def test_namespaces_give_what_names_give(monkeypatch, options, bare_names, is_quick):
    source, quick, slow = maps(bare_names), make(**options), make(**options)
    column = source.columns.column(0)
    assert (sparse_terms("", column, values.as_numbers(column.items, ()), quick.roles) is not None) == is_quick
    found = learn(quick, source)
    monkeypatch.setattr(values, "sparse_terms", lambda *_: None)
    assert found == learn(slow, source)
    assert quick.vocabulary.keys.tolist() == slow.vocabulary.keys.tolist()
    assert quick.vocabulary.arrays.group_counts.tolist() == slow.vocabulary.arrays.group_counts.tolist()
    assert len(quick.vocabulary) > 20
