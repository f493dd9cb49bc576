import pytest

from streamreg_connectors.files.endpoint import FileEndpoint
from streamreg_connectors.files.settings import FileSettings


@pytest.mark.parametrize(("workers", "follow", "warns"), [(2, False, False), (5, False, True), (5, True, False)])
def test_more_workers_than_files_are_named_unless_more_files_may_come(tmp_path, caplog, workers, follow, warns):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("x,y\n1,2\n")
    FileEndpoint(str(tmp_path), FileSettings(follow=follow)).check_shareable(workers)
    assert len(caplog.records) == warns
    assert ("3 of the 5 will be idle. Use --workers 2" in caplog.text) == warns
