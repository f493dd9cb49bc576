"""The tests' scenario of kills and changes of --workers, with 100,000 keys. It fails unless every count is exact.

It starts two Ray nodes and a Kafka broker on loopback, and so needs Java and Maven.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.broker import Broker
from tests.cluster.clicks import Clicks
from tests.cluster.kills import kill_and_resize
from tests.cluster.nodes import two_nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--views", type=int, default=300_000)
    arguments, began = parser.parse_args(), time.monotonic()
    clicks = Clicks(arguments.views, partitions=6, shops=arguments.keys)
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch, "broker")) as broker, two_nodes(1 << 30) as ray:
        kill_and_resize(Path(scratch), broker, ray, clicks)
    print(
        f"{arguments.views:,} views of {arguments.keys:,} keys were each learned once, with its own label, "
        f"in {time.monotonic() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
