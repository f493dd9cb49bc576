import re

import pytest

from streamreg.server.scores import SCORES
from tests.docs.reference import PAGES, ROOT, current

DOCUMENTS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_tables_are_those_of_the_code(page):
    assert (ROOT / page).read_text() == current(page, PAGES[page]), "run python -m tests.docs.reference"


def test_every_score_is_described():
    tables = (ROOT / "docs/metrics.md").read_text().partition("## Other")[0]
    named = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", tables, re.MULTILINE))))
    assert named == {re.sub(r"(?<=baseline_column_)(?!skill|share).*", "LOSS", name) for name in SCORES}


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_links_lead_somewhere(document):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", document.read_text()):
        path = document.parent / target if target else document
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
