"""Prints a made-up stream without end, as JSON Lines: `python feed.py deliveries`, or `clicks`."""

import collections
import itertools
import json
import math
import sys
from collections.abc import Iterator
from random import Random

Event = dict[str, object]

CALM, STORM = 48_000, 12_000
"""Events. At 200 a second, a storm comes after four minutes and lasts one."""
CLICK_DELAY = 300
PACES = {"bicycle": 6.0, "scooter": 2.0, "van": 0.0}


def delivery(random: Random, storm: bool) -> Event:
    """A storm moves `rain`, and makes the time harder to predict. One event in 500 has a label that is no number."""
    distance, parcels, vehicle = random.lognormvariate(1, 0.5), random.randint(1, 5), random.choice(list(PACES))
    rain = random.expovariate(0.1 if storm else 2)
    minutes = 8 + 3 * distance + 1.5 * parcels + 0.4 * rain + PACES[vehicle] + random.gauss(0, 5 if storm else 1)
    return {
        "distance": round(distance, 2),
        "parcels": parcels,
        "rain": round(rain, 2),
        "vehicle": vehicle,
        "quoted": round(15 + 3 * distance),
        "minutes": "lost" if random.random() < 0.002 else round(minutes, 1),
    }


def deliveries(random: Random) -> Iterator[Event]:
    for count in itertools.count():
        yield delivery(random, storm=count % (CALM + STORM) >= CALM)


def clicks(random: Random) -> Iterator[Event]:
    """Offers, and a while after each one that was clicked, its label."""
    shown: collections.deque[tuple[str, bool]] = collections.deque()
    while True:
        offer, discount, position = f"{random.getrandbits(64):016x}", random.randint(0, 50), random.randint(1, 8)
        device = random.choice(["phone", "laptop"])
        margin = 0.06 * discount - 0.5 * position + 0.7 * (device == "phone") - 0.8
        yield {"offer": offer, "discount": discount, "position": position, "device": device}
        shown.append((offer, random.random() < 1 / (1 + math.exp(-margin))))
        if len(shown) > CLICK_DELAY:
            earlier, clicked = shown.popleft()
            if clicked:
                yield {"offer": earlier, "clicked": "yes"}


if __name__ == "__main__":
    for event in {"deliveries": deliveries, "clicks": clicks}[sys.argv[1]](Random()):
        print(json.dumps(event))
