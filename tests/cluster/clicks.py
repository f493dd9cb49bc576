"""Views and their clicks, made so that a checkpoint shows whether each view was learned once, with its own label."""

import json
import time
from collections import Counter

import numpy as np

from streamreg.engine.scorekeeper import BASELINES
from streamreg.models.model import Model
from streamreg.storage.folder import read

SECONDS, LATEST, HOLD = 60, 2.0, "6s"
"""How long the stream is, and the most seconds until a click."""
JOB = {"target": "y", "model": "logistic", "id": "view", "by": "shop", "hold_for": HOLD}


class Clicks:
    """A shop's views are all in one partition. New ads keep coming, and just those with odd numbers are clicked."""

    def __init__(self, count, partitions, shops=60):
        rng, numbers = np.random.default_rng(0), np.arange(count)
        self.partitions, shop = partitions, rng.permutation(count) % shops
        ads = numbers * 300 // count + rng.integers(0, 20, count)
        self.partition, self.clicked = (shop % partitions).tolist(), (ads % 2).tolist()
        self.start = round(time.time() - 3 * SECONDS)
        self.times = self.start + numbers * SECONDS / count
        self.label_times = self.times + rng.uniform(LATEST / 2, LATEST, count)
        self.views = [
            {"view": f"v{number}", "shop": f"s{own}", "ad": f"a{ad}", "x": x}
            for number, own, ad, x in zip(numbers, shop, ads, rng.normal(size=count).round(3).tolist(), strict=True)
        ]

    def files(self):
        """For each partition, its views and a label for each, in order of their times `t`."""
        records = [view | {"t": t} for view, t in zip(self.views, self.times.tolist(), strict=True)]
        labels = zip(self.views, self.clicked, self.label_times.tolist(), strict=True)
        records += [{"view": view["view"], "y": y, "t": t} for view, y, t in labels]
        order = sorted(range(len(records)), key=lambda at: records[at]["t"])
        return [
            [records[at] for at in order if self.partition[at % len(self.views)] == p] for p in range(self.partitions)
        ]

    def produce(self, broker, topics, since=0, until=SECONDS, shift=0):
        """The views and the clicks of these seconds, each click `shift` partitions from its view.

        After the last second come three more views in each partition, so much later that every hold has ended.
        """

        def send(topic, record, partition, when):
            producer.send(topic, json.dumps(record).encode(), None, None, partition, round(1000 * when))

        with broker.producer(linger_ms=100) as producer:
            for second in range(since, until + int(LATEST) * (until == SECONDS)):
                for row in np.flatnonzero((self.label_times // 1 == self.start + second) & np.bool_(self.clicked)):
                    click, partition = {"view": self.views[row]["view"], "y": 1}, self.partition[row] + shift
                    send(topics[1], click, partition % self.partitions, self.label_times[row])
                for row in np.flatnonzero(self.times // 1 == self.start + second):
                    send(topics[0], self.views[row], self.partition[row], self.times[row])
                producer.flush()  # So that no partition runs far ahead of another.
            for number in range(3 * self.partitions * (until == SECONDS)):
                send(topics[0], {"view": f"end{number}", "x": 0}, number % self.partitions, self.start + 2 * SECONDS)
            producer.flush()

    def assert_learned_once(self, path):
        """Each shop's baseline counts the labels that its views were learned with."""
        tree = read(path)
        model, known = Model.from_state(tree["model"]), tree["trainer"]["scoreboards"][BASELINES]["known"]
        directory, clicks = model.keys.directory, known[1:, -2:][:, model.labels.index("1")]
        events = directory.entries["events"]
        found = {directory.name(slot): (events[slot], clicks[slot]) for slot in range(len(directory))}
        views = Counter(view["shop"] for view in self.views)
        clicked = Counter(view["shop"] for view, y in zip(self.views, self.clicked, strict=True) if y)
        assert model.events == len(self.views)
        assert found == {shop: (count, clicked[shop]) for shop, count in views.items()}
        # A held view whose ad went by another's slot would teach the wrong weight.
        weights = model.linear.coefficients().terms[:, 0] * model.sign(model.labels)
        by_ad = dict(zip(model.encoder.vocabulary.names(), weights, strict=True))
        common = [ad for ad, count in Counter(view["ad"] for view in self.views).items() if count >= 10]
        assert len(common) > 250 and [ad for ad in common if (by_ad[f"ad={ad}"] > 0) != int(ad[1:]) % 2] == []
