"""What a format declares reaches the model."""

import json

import streamreg


def test_a_nominal_of_digits_is_learned_as_categories(tmp_path):
    header = "@relation r\n@attribute shop {1,2,3,NA}\n@attribute y real\n@data\n"
    (tmp_path / "data").write_text(header + "1,0\n2,9\n3,0\nNA,5\n" * 200 + "1,1000,{0}\n")
    result = streamreg.run(str(tmp_path / "data"), target="y")
    found = [result.model.predict_one({"shop": shop}) for shop in ("1", "2", "3", "NA")]
    assert [round(value) for value in found] == [0, 9, 0, 5]


def test_wrapped_values_teach_what_bare_ones_do(tmp_path):
    bare = [{"x": n % 7, "t": f"2024-03-10T{n % 24:02}:00:00Z", "y": n % 7 + n % 24} for n in range(100)]
    wrappers = {"x": "$numberInt", "t": "$date", "y": "$numberDecimal"}
    wrapped = [{name: {wrappers[name]: str(value)} for name, value in event.items()} for event in bare]
    predictions = set()
    for events in bare, wrapped:
        (tmp_path / "data").write_text("".join(json.dumps(event) + "\n" for event in events))
        model = streamreg.run(str(tmp_path / "data"), target="y").model
        predictions |= {model.predict_one(bare[9]), model.predict_one(wrapped[9]), *model.predict_many(wrapped[9:10])}
    assert len(predictions) == 1
