"""Predicts for a JSON event from the output of `inspect --json`, by docs/reproducing.md and the standard library alone.

Of the spellings in docs/features.md it reads JSON's numbers, plain words and ISO times.
"""

import datetime
import fnmatch
import itertools
import math
import re
from typing import NamedTuple

MASK, LARGEST = 2**64 - 1, 1e100
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")


class Term(NamedTuple):
    name: str
    value: float
    prefix: str = ""
    owner: str | None = None
    """For a bin its column, and for a factor "*"."""


def mix(state):
    state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 & MASK
    return state ^ state >> 32 | 1 << 63


def key_of(name):
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 & MASK
    return mix(state)


def held(value, low=-LARGEST, high=LARGEST):
    return min(max(value, -math.inf if low is None else low), math.inf if high is None else high)


def matches(patterns, name):
    forms = (pattern.casefold() + nested for pattern in patterns for nested in ("", ".*"))
    return any(fnmatch.fnmatchcase(name.casefold(), form) for form in forms)


def flat(event, prefix=""):
    for name, value in event.items():
        yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def category(column, text):
    return Term(f"{column}={text}", 1.0, f"{column}=")


def time_terms(column, text, parts):
    moment = datetime.datetime.fromisoformat(text)
    values = {"hour": moment.hour, "weekday": f"{moment:%a}", "month": f"{moment:%b}"}
    return [category(f"{column}.{part}", values[part]) for part in parts if part != "hour" or len(text) > 10]


def read(encoding, event):
    """The event's numbers by column, and its terms."""
    options, numbers, terms = encoding["options"], {}, []
    roles = [options[role] for role in ("target", "id", "weight", "offset")] + (options["by"] or [])
    for name, value in flat(event):
        if value is None or str(value) in options["missing"] or name in roles or matches(options["ignore"], name):
            continue
        if name == options["time"]:
            terms += time_terms(name, value, encoding["time_parts"])
        elif isinstance(value, list):
            terms += [category(name, member) for member in value]
        elif matches(options["text"], name):
            words = re.findall(r"[^\W_]+", value.casefold())
            terms += [category(name, text) for text in (*words, *map(" ".join, itertools.pairwise(words)))]
        elif matches(options["categorical"], name) or name in encoding["categorical"]:
            terms.append(category(name, str(value).removesuffix(".0")))
        elif isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
            terms += time_terms(name, value, encoding["calendar"])
        elif isinstance(value, str):
            terms += [category(name, value.strip())] * (value.strip().lower() not in MISSING)
        elif name in encoding["columns"]:
            numbers[name] = float(value)
        elif value and (name.startswith(tuple(encoding["sparse_prefixes"])) or matches(options["sparse"], name)):
            terms.append(Term(name, float(value), name))
    return numbers, terms


def value_of(factor, numbers):
    number = numbers.get(factor["column"])
    return None if number is None else held(number, factor["low"], factor["high"]) - factor["centre"]


def is_on(side, term):
    if term.owner:
        return term.name in side.get("names", ())
    return term.prefix == side.get("prefix") or (
        "pattern" in side and matches([side["pattern"]], term.prefix.removesuffix("="))
    )


def features(model, event):
    """The numbers by column; and for each term the names that it may have, its key, its group and its value."""
    encoding = model["encoding"]
    numbers, terms = read(encoding, event)
    numbers = {name: 0.0 for name in encoding["columns"] if name not in model["fill"]} | numbers
    for product in encoding["products"]:
        first, second = (value_of(factor, numbers) for factor in product["factors"])
        if first is not None and second is not None:
            numbers[product["name"]] = held(first * second)
    terms += dict.fromkeys(
        Term(bins["names"][sum(edge <= numbers[bins["column"]] for edge in bins["edges"])], 1.0, owner=bins["column"])
        for bins in encoding["bins"]
        if bins["column"] in numbers
    )
    found = [
        ([name], key_of(name), key_of(prefix) % 4094 + 2 if prefix.endswith("=") else 0, value)
        for name, value, prefix, _ in terms
    ]
    factors = [Term(factor["name"], value_of(factor, numbers), owner="*") for factor in encoding["factors"]]
    for a, b in itertools.combinations(terms + [factor for factor in factors if factor.value], 2):
        orders = (a, b), (b, a)
        is_crossed = any(is_on(one, x) and is_on(other, y) for one, other in encoding["crosses"] for x, y in orders)
        if is_crossed and not (a.owner and a.owner == b.owner):
            names = [f"{x.name} × {y.name}" for x, y in orders]
            found.append((names, mix(key_of(a.name) + key_of(b.name) & MASK), 1, held(a.value * b.value)))
    return numbers, found


def margin(model, weights, intercept, numbers, terms):
    encoding = model["encoding"]
    columns = (model["fill"] | numbers).items()
    total = intercept + sum(weights.get(f"{name} (column)", weights[name]) * value for name, value in columns)
    known = dict.fromkeys(encoding["unweighted"], 0.0) | weights
    known |= {name[name.rindex("…#") :]: weight for name, weight in known.items() if "…#" in name}
    for names, key, group, value in terms:
        bucket = [f"#{key % encoding['buckets'] + 1}"] * (group in encoding["full_groups"])
        total += value * next((known[name] for name in (*names, f"…#{key:x}", *bucket) if name in known), 0.0)
    return total


def predict(model, event):
    """A number, the positive class's probability, or each class's."""
    found, link = features(model, event), model["link"]
    if link == "softmax":
        odds = {own: math.exp(margin(model, model["weights"][own], b, *found)) for own, b in model["intercept"].items()}
        return {own: value / sum(odds.values()) for own, value in odds.items()}
    total = margin(model, model["weights"], model["intercept"], *found)
    offset = event[model["offset"]] if "offset" in model else 0.0
    if link == "logit":
        return 1 / (1 + math.exp(min(-total - offset, 700)))
    bounds = model["bounds"]["lower"], model["bounds"]["upper"]
    if link == "log":
        return held(held(math.exp(min(total, 700)), *bounds) * math.exp(offset))
    return held(held(total, *bounds) + offset)
