from pathlib import Path

import numpy as np
import pytest

from streamreg.storage.folder import read
from streamreg.storage.migrations.term_usage import track_terms
from tests.features.encoding import learn, make


@pytest.mark.parametrize("kind", ["features", "expand", "late-labels"])
def test_each_stored_term_is_given_the_group_that_counted_it(kind):
    vocabulary = read(Path(__file__).parents[1] / "checkpoints" / "v1" / kind)["model"]["encoder"]["vocabulary"]
    groups = vocabulary["groups"]
    assert len(groups)
    np.testing.assert_array_equal(np.bincount(groups[groups >= 0], minlength=4096), vocabulary["group_counts"])


def test_groups_are_told_from_awkward_names():
    encoder = make(max_categories=60, cross=["a=b:c"], sparse=["n*"])
    learn(encoder, [{"a=b": f"x={n % 3}", "c": f"v{n}", f"n={n % 2}": 1.5} for n in range(100)])
    state = encoder.state()
    old = {name: own for name, own in state["vocabulary"].items() if name not in ("groups", "usage")}
    old["counts"] = old["counts"][:3]
    track_terms({"model": {"encoder": state | {"vocabulary": old}}})
    assert len(set(old["groups"].tolist())) == 5
    np.testing.assert_array_equal(old["groups"], state["vocabulary"]["groups"])
    assert old["counts"].shape == state["vocabulary"]["counts"].shape
