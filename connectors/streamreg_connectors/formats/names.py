"""Column names that a file gives more than once."""

from collections.abc import Sequence


def unique(names: Sequence[str]) -> list[str]:
    """The names, with the second `x` as `x_2` and so on, passing over any such name that is taken."""
    taken, counts, result = set(names), dict[str, int](), []
    for name in names:
        renamed = name
        while name in counts and renamed in taken:
            counts[name] += 1
            renamed = f"{name}_{counts[name]}"
        counts.setdefault(name, 1)
        taken.add(renamed)
        result.append(renamed)
    return result
