import pytest


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "data").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "data"

    return write
