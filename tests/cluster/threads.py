"""Workers on threads of this process, so that a test can decide which of their calls fail, lag or run twice."""

import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from streamreg.cluster.worker import Worker
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import Watcher
from streamreg.job.workers import run_workers
from tests.streams import write_jsonl


def sent(value):
    """A copy whose arrays are read-only, as Ray's are."""
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])


class Threads:
    def __init__(self, setups):
        self.setups, self.size = sent(setups), len(setups)
        self.workers = [Worker(setup) for setup in self.setups]
        self.pool = ThreadPoolExecutor(4 * self.size)

    def broadcast(self, base):
        return sent(base)

    def call(self, index, method, *arguments):
        if method in ("learn", "hand_over"):
            arguments = sent(arguments)
            return self.pool.submit(lambda: sent(getattr(self, method)(index, *arguments)))
        return self.pool.submit(getattr(self.workers[index], method), *arguments)

    def ping(self, index):
        return self.call(index, "ping")

    def learn(self, index, *arguments):
        return self.workers[index].learn(*arguments)

    def hand_over(self, index, *arguments):
        return self.workers[index].hand_over(*arguments)


def run_on(pool_type, source, stop=None, watchers=(), **options):
    """The final snapshot."""

    @contextlib.contextmanager
    def threads(address, setups):
        own = pool_type(setups)
        with own.pool:
            yield own
        for worker in own.workers:
            worker.close({})

    with mock.patch("streamreg.cluster.actors.actors", threads):
        options = Options(RUN_GROUPS, {"target": "y", "workers": 3} | options)
        return run_workers(str(source), options, stop or threading.Event(), watchers)


def measure(snapshot, name):
    return next(one.value for one in snapshot.measures if one.name == name)


def stopping_at(records):
    stop = threading.Event()
    return {"stop": stop, "watchers": [Watcher(lambda seen, _: seen.counts["read"] >= records and stop.set(), 0)]}


def write_shares(folder, shares):
    """A file for each list of events."""
    folder.mkdir(exist_ok=True)
    for number, events in enumerate(shares):
        write_jsonl(folder / f"{number:02}.jsonl", events)
    return folder


def deal(events, count):
    return [events[first::count] for first in range(count)]
