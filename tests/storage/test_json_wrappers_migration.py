import json

import numpy as np

from streamreg.storage.migrations.json_wrappers import drop_json_wrappers
from streamreg_base.hashing import combine
from tests.base.test_hashing import key_of


def key(name):
    with np.errstate(over="ignore"):
        keys = [np.uint64(key_of(factor)) for factor in name.split(" × ")]
        return int(combine(*keys) if len(keys) == 2 else keys[0])


def state(columns, terms):
    names, keys = [term.encode() for term in terms], np.array(list(map(key, terms)), np.uint64)
    vocabulary = {"keys": keys, "name_data": np.frombuffer(b"".join(names), np.uint8)}
    vocabulary["name_ends"] = np.cumsum([0, *map(len, names)])
    expansion = {"sample": {"keys": keys[:2].reshape(1, 2), "prefixes": [terms[0].partition("=")[0] + "="]}}
    options = {"target": "y", "id": None, "time": None, "weight": None, "by": None, "categorical": ["kept.$oid"]}
    encoder = {"columns": {"names": columns}, "vocabulary": vocabulary, "expansion": expansion}
    return {"model": {"features": options, "encoder": encoder}}


def test_weights_follow_their_values_to_the_bare_names():
    same = ["z", "z.$numberInt", "y.$numberDecimal", "at.$date.$numberLong", "a.$price"], ["kept.$oid=f", "city=Oslo"]
    old = state(
        ["x.$numberDouble", *same[0]], ["shop.$oid=f", "t.$date.hour=7", "shop.$oid=f × x.$numberInt", *same[1]]
    )
    new = state(["x", *same[0]], ["shop=f", "t.hour=7", "shop=f × x", *same[1]])
    drop_json_wrappers(old)
    assert json.dumps(old, default=np.ndarray.tolist) == json.dumps(new, default=np.ndarray.tolist)
