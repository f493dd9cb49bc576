import numpy as np
import pytest

from streamreg.features.encode.classes import MAX_CLASSES
from streamreg_base.errors import UsageError
from tests.features.encoding import anything, as_json, batch, encode_all, make, restarted


def class_indexes(encoder, labels):
    """Each accepted event's class, and the faults."""
    batches, faults = encode_all(encoder, encoder.read(as_json([{"y": label} for label in labels], encoder)), anything)
    return [target for encoded in batches for target in encoded.targets.tolist()], faults


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("0", "1"),
        (1, 2),
        (-1, "+1"),
        ("No", "yes"),
        (False, True),
        ("FALSE", "True"),
        (9, 10),
        ("ham", "spam"),
        ("<=50K.", ">50K."),
    ],
)
def test_two_classes_whichever_comes_first(negative, positive):
    for order in ([negative, positive], [positive, negative]):
        encoder = make("binary")
        assert class_indexes(encoder, order * 2) == ([0, 1, 0, 1], [])
        assert encoder.classes.positive == order.index(positive)


@pytest.mark.parametrize(
    "spellings", [(1, 1.0, "1", "+1", " 1.00", "1e0", True), ("yes", "Yes", "YES "), (0, "-0", "0.0")]
)
def test_spellings_of_one_class(spellings):
    encoder = make("binary")
    assert class_indexes(encoder, spellings) == ([0] * len(spellings), [])
    assert encoder.classes.labels == (str(spellings[0]),)


def test_typed_and_spelled_labels_agree():
    encoder = make("binary")
    encode_all(encoder, encoder.read(batch({"y": [0.0, 1.0]})), anything)
    assert class_indexes(encoder, ["1", "0"]) == ([1, 0], [])


def test_a_stray_third_label_is_rejected_by_name():
    found, faults = class_indexes(make("binary"), ["no", "yes"] * 20 + ["maybe", "yes"])
    assert (len(found), [(fault.row, fault.reason) for fault in faults]) == (41, [(40, "unknown_class")])
    assert '"maybe"' in faults[0].detail
    assert "--model softmax" in faults[0].detail


@pytest.mark.parametrize("strays", [["label"], ["label", "???"]])
def test_a_stray_label_cannot_keep_a_class_out_by_coming_first(strays, caplog):
    encoder = make("binary")
    _, faults = class_indexes(encoder, strays + ["no", "yes"] * 20)
    assert sorted(encoder.classes.labels) == ["no", "yes"]
    assert encoder.classes.labels[encoder.classes.positive] == "yes"
    assert len(faults) <= 4
    assert 'takes the place of "label"' in caplog.text


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_missing_label_is_no_class(task):
    encoder = make(task)
    found, faults = class_indexes(encoder, [None, "", "NA", "null", "a"])
    assert (np.isnan(found).tolist(), faults, encoder.classes.labels) == ([True] * 4 + [False], [], ("a",))


def test_a_class_may_come_late_and_after_a_restart():
    encoder = make("multiclass")
    class_indexes(encoder, ["a", "A"] * 5000)
    encoder = restarted(encoder, "multiclass")
    assert class_indexes(encoder, ["b", "A"]) == ([2, 1], [])


def test_classes_past_the_limit_are_rejected():
    encoder = make("multiclass")
    _, faults = class_indexes(encoder, [f"c{at}" for at in range(MAX_CLASSES + 1)])
    assert [fault.row for fault in faults] == [MAX_CLASSES]


def test_fixed_classes_keep_their_order_and_refuse_others():
    encoder = make("binary", classes="yes,no")
    found, faults = class_indexes(encoder, ["NO", "yes"] + ["maybe"] * 50)
    assert (found, len(faults), encoder.classes.positive) == ([1, 0], 50, 1)
    with pytest.raises(UsageError, match="twice"):
        make("binary", classes="1,1.0")
