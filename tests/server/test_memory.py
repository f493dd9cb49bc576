"""A daemon copies its model several times a second, and full collections of garbage are minutes apart."""

import gc
import json

import pytest

from streamreg.server.predict import answer
from tests.streams import make_events, run, write_csv

EVENTS = make_events(300)


def freed_only_by_a_collection(action):
    """The names of our own types among what `action` leaves in reference cycles."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        action()
        gc.collect()
        return {type(one).__name__ for one in gc.garbage if str(type(one).__module__).startswith("streamreg")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize("options", [{}, {"by": "city", "interval": 0.9, "lag": "y:1"}], ids=["plain", "keyed"])
def test_a_copy_that_has_answered_requests_is_freed_at_once(tmp_path, options):
    model = run(write_csv(tmp_path / "in.csv", EVENTS), **options).model

    def serve():
        copy = model.for_serving()
        for events in EVENTS[0], EVENTS[1], EVENTS[:5]:
            answer(copy, json.dumps(events).encode(), False)
            answer(copy, json.dumps(events).encode(), True, deviation=True)

    serve()  # Loading compiled code leaves garbage.
    assert freed_only_by_a_collection(serve) == set()
