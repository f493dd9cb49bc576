"""A job on two Ray nodes and two topics, of which a worker, a node and the driver are killed. Then it is resized."""

import json
import time

import numpy as np

from streamreg_base.options import flag
from tests import commands
from tests.cluster.clicks import JOB, SECONDS
from tests.commands import as_json, daemon, read_lines


def wait_for(condition, seconds=180):
    """At leisure, since reading /metrics takes CPU from the workers."""
    return commands.wait_for(lambda: condition() or time.sleep(0.2), seconds)


def kill_and_resize(folder, broker, nodes, clicks):
    topics, sent = (broker.topic(clicks.partitions), broker.topic(clicks.partitions)), 0
    options = JOB | {"labels": broker.url(topics[1]), "expired_label": 0, "group": topics[0], "ray": nodes.address}
    options |= {"checkpoint": "state", "checkpoint_every": "3s", "predictions": "out.jsonl", "merge_every": "200ms"}
    command = ["run", broker.url(topics[0]), *(part for name, own in options.items() for part in (flag(name), own))]

    def send(seconds):
        nonlocal sent
        clicks.produce(broker, topics, sent, sent := sent + seconds)

    def catch_up():
        times = np.append(clicks.times, clicks.label_times[np.bool_(clicks.clicked)])
        records = np.count_nonzero(times < clicks.start + sent)
        wait_for(lambda: job.metric("overall_events_read") == records and job.request("/readyz")[0] == 200)

    with daemon(folder, *command, "--workers", 2, env=nodes.environment) as job:
        send(10)
        catch_up()
        assert nodes.workers_on_second_node()
        for blow in (nodes.replace_second_node, lambda: nodes.workers()[0].kill()):
            wait_for(lambda: job.metric("workers_up") == 2)
            repeated = job.metric("worker_rounds_repeated_total")
            send(6)
            blow()
            send(4)
            catch_up()
            wait_for(lambda repeated=repeated: job.metric("worker_rounds_repeated_total") > repeated)
        send(6)
        job.process.kill()

    wait_for(lambda: not nodes.workers())
    with daemon(folder, *command, "--workers", 3, env=nodes.environment) as job:
        send(10)
        catch_up()
        for shop in {view["shop"] for view in clicks.views[:20]}:
            status, answer = job.request("/predict", {"shop": shop, "ad": "a21", "x": 0})
            assert (status, json.loads(answer).get("key"), "unknown_key" in answer) == (200, shop, False)
        job.stop()

    send(SECONDS - sent)
    last = as_json(*command, "--workers", 1, "--until-end", cwd=folder, env=nodes.environment)
    clicks.assert_learned_once(folder / "state")
    assert (last["join"]["joined"] + last["join"]["joined_early"], last["rejected"]) == (sum(clicks.clicked), 0)
    written = [line["id"] for line in read_lines(folder / "out.jsonl")]
    assert len(set(written)) == len(written) == len(clicks.views) + last["join"]["held_events"]
    for topic, count in zip(topics, (len(written), sum(clicks.clicked)), strict=True):
        assert sum(broker.committed(topics[0], topic, number) for number in range(clicks.partitions)) == count
