"""How `fit` solves."""

from dataclasses import dataclass
from typing import Literal

from streamreg_base.errors import UsageError
from streamreg_base.options import flag, option

Solver = Literal["auto", "normal", "newton", "coordinate", "lbfgs", "gd", "sgd"]

ROWS_PER_STEP = 256


@dataclass(frozen=True)
class FitSettings:
    """Batch solvers"""

    solver: Solver = option("auto", "How `fit` finds the weights; auto is the exact solver for the model.")
    max_iterations: int = option(1000, "Stop the solver after this many iterations, or epochs for sgd.", metavar="N")
    starts: int = option(1, "Run gd or sgd from this many points, and keep the best. See --seed.", metavar="N")
    learning_rate: float | None = option(
        None, "A fixed step for gd or sgd, on standardised weights. Default: they find their own.", metavar="ETA"
    )
    rows_per_step: int | None = option(None, f"The mini-batch of sgd. Default: {ROWS_PER_STEP}.", metavar="N")

    def __post_init__(self) -> None:
        for name in ("max_iterations", "starts", "learning_rate", "rows_per_step"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise UsageError(f"{flag(name)} is {value}; give a number above 0")
        for name in ("starts", "learning_rate", "rows_per_step"):
            solvers = ("sgd",) if name == "rows_per_step" else ("gd", "sgd")
            if getattr(self, name) != getattr(FitSettings, name) and self.solver not in solvers:
                raise UsageError(f"{flag(name)} has no effect here; it needs --solver {' or '.join(solvers)}")
