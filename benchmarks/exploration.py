"""Regret of three ways to choose among generated candidates, when only the chosen one's reward is learned.

Each round offers 20 items, each with its own effect and 3 numbers. The ways: the best prediction; the same, but at
random one time in ten; and the best upper bound, which is the margin plus its standard deviation. Where the numbers are
drawn anew each round, even the greedy choice tries every item.
"""

import argparse
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import streamreg

POLICIES = ("greedy", "random one time in ten", "upper bound")
ITEMS = 20


def regret(policy: str, clicks: bool, redrawn: bool, rounds: int, seed: int) -> float:
    """The expected reward that was lost, in all. Every policy meets the same candidates and the same luck."""
    rng = np.random.default_rng(seed)
    effects, theta, numbers = rng.normal(0, 0.6, ITEMS), rng.normal(0, 0.3, 3), rng.normal(size=(ITEMS, 3))
    model: Any = streamreg.LogisticRegression(classes=[False, True]) if clicks else streamreg.LinearRegression()
    lost = 0.0
    for _ in range(rounds):
        numbers = rng.normal(size=(ITEMS, 3)) if redrawn else numbers
        noise, luck, dice, any_item = rng.normal(), rng.random(), rng.random(), int(rng.integers(ITEMS))
        candidates = [{"item": f"item {n}", "a": a, "b": b, "c": c} for n, (a, b, c) in enumerate(numbers.tolist())]
        margins = effects + numbers @ theta
        rewards = 1 / (1 + np.exp(2 - margins)) if clicks else margins
        scores = np.array([_margin(model, candidate, clicks) for candidate in candidates])
        if policy == "upper bound" and model.events:
            scores += np.nan_to_num(model.deviation_many(candidates))
        is_random = model.events < 5 or (policy == "random one time in ten" and dice < 0.1)
        chosen = any_item if is_random else int(np.argmax(scores))
        model.learn_one(candidates[chosen], bool(luck < rewards[chosen]) if clicks else rewards[chosen] + noise)
        lost += rewards.max() - rewards[chosen]
    return lost


def _margin(model: Any, candidate: dict[str, Any], clicks: bool) -> float:
    if not clicks:
        return float(model.predict_one(candidate))
    chance = min(max(model.predict_proba_one(candidate)[True], 1e-12), 1 - 1e-12)
    return math.log(chance / (1 - chance))


def _cell(regrets: Iterable[float]) -> str:
    values = np.array(list(regrets))
    return f"{values.mean():.0f} ± {values.std(ddof=1) / math.sqrt(len(values)):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    print(f"| Reward | {' | '.join(POLICIES)} |\n|{' --- |' * (1 + len(POLICIES))}")
    for redrawn, clicks in itertools.product((False, True), repeat=2):
        name = ("a click" if clicks else "a number") + ", numbers drawn anew" * redrawn
        seeds = range(arguments.seeds)
        cells = (_cell(regret(own, clicks, redrawn, arguments.rounds, seed) for seed in seeds) for own in POLICIES)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
