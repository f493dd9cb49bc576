"""What to learn, and how."""

from dataclasses import dataclass
from typing import Literal

from streamreg_connectors.errors import UsageError
from streamreg_connectors.options import option

Task = Literal["regression", "binary", "multiclass"]
Model = Literal["linear", "logistic", "softmax"]


@dataclass(frozen=True)
class ModelSettings:
    model: Model = option("linear", "The kind of model.", fixed=True)
    threshold: float = option(0.5, "Predict the positive class when its probability is at least this.", metavar="P")
    balance: bool = option(False, "Weight events so that every class counts equally.", fixed=True)

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise UsageError(f"--threshold is {self.threshold}; give a probability between 0 and 1")

    @property
    def task(self) -> Task:
        return "binary" if self.model == "logistic" else "multiclass" if self.model == "softmax" else "regression"
