from types import SimpleNamespace

from streamreg.engine.commit import Progress
from streamreg.engine.publisher import Publisher
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.resume import prepare


def test_snapshots_are_spaced_out_when_they_keep_being_slow_but_not_for_one(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamreg.engine.publisher.time", clock)
    publisher = Publisher(lambda _: setattr(clock, "now", clock.now + 5), every=1)
    trainer, due = prepare(Options(RUN_GROUPS, {"target": "y"}), None, endless=False)[0], []
    for _ in range(2):
        publisher.publish(trainer, Progress("job"), ())
        publisher.changed = True
        due.append(publisher.is_due)
    clock.now += 100
    assert [*due, publisher.is_due] == [True, False, True]
