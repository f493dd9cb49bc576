"""The bounds on the keys' models."""

from dataclasses import dataclass

from streamreg_base.errors import UsageError
from streamreg_base.options import flag, option


@dataclass(frozen=True)
class KeySettings:
    """A model per key, with --by"""

    max_keys: int = option(1_000_000, "The most keys that have a model. The longest unused makes way.", metavar="N")
    key_memory: int = option(512, "The most megabytes that the keys' models take.", metavar="MB")
    key_categories: int = option(
        32, "A key has its own weights for the first so many categories and words, and shares the rest.", metavar="N"
    )

    def __post_init__(self) -> None:
        ranges = {"max_keys": (1, 1 << 29), "key_memory": (1, 1 << 20), "key_categories": (0, 4096)}
        for name, (least, most) in ranges.items():
            if not least <= getattr(self, name) <= most:
                raise UsageError(f"{flag(name)} is {getattr(self, name)}, not between {least} and {most}")
