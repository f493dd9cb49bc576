"""Regret of three ways to choose among generated candidates, when only the chosen one's reward is learned.

Each round offers 20 items, each with its own effect and 3 numbers. The ways: the best prediction; the same, but at
random one time in ten; and the best upper bound, which is the margin plus its standard deviation. Where the numbers are
drawn anew each round, even the greedy choice tries every item.

For each seed, every way meets the same candidates and the same luck, so the last columns give the mean of the paired
differences. The default learner is called on arrays, as dicts would take most of the time.
"""

import argparse
import itertools
import math

import numpy as np
from scipy.special import expit, logit

from streamreg.learners.contract import Context
from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from streamreg_base.rows import Floats, Rows

POLICIES = ("greedy", "random one time in ten", "upper bound")
ITEMS, NUMBERS, RANDOM_START = 20, 3, 5


def _rows(count: int) -> Rows:
    return Rows(np.zeros((count, NUMBERS)), np.arange(count + 1), np.arange(count, dtype=np.int32), np.ones(count))


def regret(policy: str, clicks: bool, redrawn: bool, rounds: int, seed: int) -> float:
    """The expected reward that was lost, in all."""
    rng = np.random.default_rng(seed)
    effects, theta = rng.normal(0, 0.6, ITEMS), rng.normal(0, 0.3, NUMBERS)
    numbers = np.broadcast_to(rng.normal(size=(rounds if redrawn else 1, ITEMS, NUMBERS)), (rounds, ITEMS, NUMBERS))
    expected = expit(effects + numbers @ theta - 2) if clicks else effects + numbers @ theta
    rewards = rng.random((rounds, 1)) < expected if clicks else expected + rng.normal(size=(rounds, 1))
    is_random = (rng.random(rounds) < 0.1) & (policy == "random one time in ten") | (np.arange(rounds) < RANDOM_START)
    chosen = rng.integers(ITEMS, size=rounds)

    learner = make_learner(ModelSettings("logistic" if clicks else "linear"))
    learner.reserve(NUMBERS, ITEMS, 2 * clicks)
    offered, taken, reward, unlabelled = _rows(ITEMS), _rows(1), np.zeros(1), np.full(ITEMS, math.nan)
    predictions, deviations = np.zeros((2, ITEMS, 1))
    context = Context(deviations=deviations if policy == "upper bound" else None)
    predict = learner.bind(offered, unlabelled, unlabelled, predictions, context)
    learn = learner.bind(taken, reward, np.ones(1), np.zeros((1, 1)))
    for turn in range(rounds):
        if not is_random[turn]:
            offered.numbers[:], deviations[:] = numbers[turn], 0.0
            predict()
            chosen[turn] = ((logit(predictions) if clicks else predictions) + deviations).argmax()
        item = chosen[turn]
        taken.numbers[0], taken.slots[0], reward[0] = numbers[turn, item], item, rewards[turn, item]
        learn()
    return float((expected.max(axis=1) - expected[np.arange(rounds), chosen]).sum())


def _cell(values: Floats) -> str:
    return f"{values.mean():.1f} ± {values.std(ddof=1) / math.sqrt(len(values)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=500)
    arguments = parser.parse_args()
    titles = ["Reward", *POLICIES, "upper bound less greedy", "upper bound less random"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    for redrawn, clicks in itertools.product((False, True), repeat=2):
        name = ("a click" if clicks else "a number") + ", numbers drawn anew" * redrawn
        greedy, at_random, upper = (
            np.array([regret(policy, clicks, redrawn, arguments.rounds, seed) for seed in range(arguments.seeds)])
            for policy in POLICIES
        )
        cells = map(_cell, (greedy, at_random, upper, upper - greedy, upper - at_random))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
