import pytest

import streamreg
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import ALL_GROUPS, Options, names, read_config
from streamreg_base.errors import UsageError
from streamreg_base.options import fields

PLACES = ("predictions", "dead_letter", "checkpoint", "init_from", "labels", "token_file", "kafka_ca")


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("value", [True, False, 1, "", "C:\new\table", b"out", ["out"]])
def test_a_place_must_be_a_path(tmp_path, monkeypatch, name, value):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=f"^{name} is "):
        streamreg.run([{"a": 1, "y": 1}], target="y", **{name: value})
    assert not list(tmp_path.iterdir())


def test_only_a_switch_or_a_label_may_be_true_and_no_option_an_object():
    switches = [f.name for group in ALL_GROUPS for f in fields(group) if "bool" in str(f.type)]
    for name in names(ALL_GROUPS):
        wrong = [{"a": 1}, [[1]], "no" if name in switches else True]
        for value in wrong[: 2 if name in ("classes", "missing", "expired_label") else 3]:
            with pytest.raises(UsageError, match=f"^--{name.replace('_', '-')}[ :]"):
                Options(ALL_GROUPS, {name: value})


def test_a_number_in_a_config_file_keeps_its_spelling_as_text(tmp_path):
    (path := tmp_path / "job.toml").write_text("classes = [1.1, 1.10]\ntarget = 2024\npenalty = 1e-3\n")
    features = Options(ALL_GROUPS, read_config(path))[FeatureSettings]
    assert (features.classes, features.target) == (("1.1", "1.10"), "2024")


@pytest.mark.parametrize(
    ("data", "message"), [(b"step-size = 1\nstep_size = 2", "twice"), ("target = 'y'".encode("utf-16"), "not UTF-8")]
)
def test_a_config_file_that_could_be_misread_is_refused(tmp_path, data, message):
    (path := tmp_path / "job.toml").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_config(path)


def test_a_misspelt_name_is_logged_however_few_the_events(caplog):
    streamreg.run([{"leak": n, "y": n} for n in range(5)], target="y", ignore="leak.")
    assert 'None of the first 5 events has "leak.", which --ignore names' in caplog.text
