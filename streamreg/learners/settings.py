"""What to learn, and how."""

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import flag, option, parse_span

Task = Literal["regression", "binary", "multiclass"]
ModelName = Literal[
    "linear", "logistic", "softmax", "ridge", "lasso", "elastic-net",
    "log-linear", "poisson", "gamma", "tweedie", "local",
]  # fmt: skip
LossName = Literal["squared", "absolute", "huber", "quantile", "epsilon-insensitive", "log", "hinge", "perceptron"]

LEARNERS = {
    "experts": ("auto",),
    "descent": ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "ftrl", "averaged"),
    "newton": ("rls", "newton"),
    "local": (),
}
"""Each learner's folder, and the values of `--optimizer` that choose it. One with none is a `--model` of that name."""
_BY_OPTIMIZER = {optimizer: learner for learner, optimizers in LEARNERS.items() for optimizer in optimizers}
if TYPE_CHECKING:  # A type checker cannot follow a computed `Literal`.
    OptimizerName = str
else:
    OptimizerName = Literal[tuple(_BY_OPTIMIZER)]

_REGRESSION_LOSSES = ("squared", "absolute", "huber", "quantile", "epsilon-insensitive")
_LOSSES: dict[ModelName, tuple[str, ...]] = {
    "linear": _REGRESSION_LOSSES,
    "logistic": ("log", "hinge", "perceptron"),
    "softmax": ("log",),
    "ridge": _REGRESSION_LOSSES,
    "lasso": _REGRESSION_LOSSES,
    "elastic-net": _REGRESSION_LOSSES,
    "log-linear": _REGRESSION_LOSSES,
    "poisson": ("poisson",),
    "gamma": ("gamma",),
    "tweedie": ("tweedie",),
    "local": ("squared",),
}
"""The losses that each model takes, its default first."""
_L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic-net": 0.5}
_LOSS_PARAMETERS = {
    "huber": "huber_delta",
    "quantile": "quantile",
    "epsilon-insensitive": "epsilon",
    "tweedie": "power",
}
DEFAULT_PENALTY = 0.01
DEFAULT_STEP_SIZE = 0.01
MAX_NEIGHBOURS = 100_000


@dataclass(frozen=True)
class ModelSettings:
    """The model"""

    model: ModelName = option("linear", "The kind of model.", fixed=True)
    loss: LossName | None = option(None, "The loss to minimise, in place of the model's usual one.", fixed=True)
    quantile: float = option(0.5, "The quantile that the quantile loss predicts.", metavar="Q", fixed=True)
    huber_delta: float = option(1.0, "The error at which the Huber loss turns linear.", metavar="D", fixed=True)
    epsilon: float = option(0.1, "The error that the epsilon-insensitive loss ignores.", metavar="E", fixed=True)
    power: float = option(1.5, "A Tweedie model's variance grows as this power of its mean.", metavar="P", fixed=True)
    threshold: float = option(0.5, "Predict the positive class when its probability is at least this.", metavar="P")
    balance: bool = option(False, "Weight events so that every class counts equally.", fixed=True)
    term_memory: int = option(
        512, "The most megabytes for softmax's weights of categories and words. Later ones are ignored.", metavar="MB"
    )
    horizon: str | None = option(
        None,
        "Predict for labels that are this late: a count of events, or a time. Default: as they are.",
        metavar="WHEN",
    )
    trees: bool = option(False, "Also learn from boosted trees, which are grown beside the stream.", fixed=True)
    interval: float | None = option(
        None, "Give each regression answer `lower` and `upper`, which hold this share of the labels.", metavar="P"
    )
    penalty: float | None = option(
        None, "The penalty's strength: 0.01 for ridge, lasso and elastic-net, otherwise none.", metavar="LAMBDA"
    )
    l1_ratio: float | None = option(
        None, "The share of L1 in the penalty: 1 for lasso, 0.5 for elastic-net, otherwise 0.", metavar="P"
    )
    optimizer: OptimizerName = option(
        "auto", "One update rule, in place of the default that needs no tuning.", fixed=True
    )
    step_size: float | None = option(None, "The optimizer's step size (0.01).", metavar="ETA")
    step_decay: float = option(0.0, "Divide the step size by the number of steps to this power.", metavar="POWER")
    mini_batch: int = option(1, "Step once per this many events, along their mean gradient.", metavar="N", fixed=True)
    momentum: float = option(0.9, "What momentum, nesterov and adam keep of earlier gradients.", metavar="RHO")
    forgetting: float = option(1.0, "What rls and newton keep of their evidence at each event.", metavar="FACTOR")
    standardise: bool = option(True, "Centre and scale the inputs. Only an --optimizer can do without.", fixed=True)
    init: Literal["zero", "random"] = option("zero", "Where the weights start.", fixed=True)
    seed: int = option(0, "The seed of random starting weights.", metavar="N", fixed=True)
    bandwidth: float = option(1.0, "The width of the local model's kernel, in standard deviations.", metavar="K")
    neighbours: int = option(1000, "The recent events that the local model keeps.", metavar="N", fixed=True)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    @property
    def task(self) -> Task:
        return "binary" if self.model == "logistic" else "multiclass" if self.model == "softmax" else "regression"

    @property
    def link(self) -> str:
        """What the margin stands for. Models of one task and one link can exchange weights."""
        if self.task != "regression":
            return "logit"
        return {"poisson": "log", "gamma": "log", "tweedie": "log", "log-linear": "log-label"}.get(
            self.model, "identity"
        )

    @property
    def loss_name(self) -> str:
        """The key in `streamreg.learners.losses.LOSSES`."""
        return self.loss or _LOSSES[self.model][0]

    @property
    def learner(self) -> str:
        """The key in `LEARNERS`."""
        return self.model if self.model in LEARNERS else _BY_OPTIMIZER[self.optimizer]

    @property
    def parsed_horizon(self) -> tuple[float, bool] | None:
        """The events or the seconds, and whether it is the latter."""
        return None if self.horizon is None else parse_span("--horizon", str(self.horizon))

    @property
    def loss_parameter(self) -> float:
        name = _LOSS_PARAMETERS.get(self.loss_name)
        return float(getattr(self, name)) if name else 0.0

    @property
    def penalties(self) -> tuple[float, float]:
        """(a, b) in: mean loss + a‖θ‖₁ + b‖θ‖₂², where θ is per deviation of a column, without the intercept."""
        strength = DEFAULT_PENALTY * (self.model in _L1_RATIOS) if self.penalty is None else self.penalty
        ratio = _L1_RATIOS.get(self.model, 0.0) if self.l1_ratio is None else self.l1_ratio
        return strength * ratio, strength * (1 - ratio)

    def _check_values(self) -> None:
        choices = {"model": tuple(_LOSSES), "optimizer": tuple(_BY_OPTIMIZER), "init": ("zero", "random")}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise UsageError(f"{flag(name)} is {quoted(str(getattr(self, name)))}; choose from {', '.join(known)}")
        ranges = {
            "quantile": (0 < self.quantile < 1, "between 0 and 1"),
            "huber_delta": (0 < self.huber_delta < math.inf, "above 0"),
            "epsilon": (0 <= self.epsilon < math.inf, "of 0 or more"),
            "power": (1 < self.power < 2, "between 1 (which is --model poisson) and 2 (which is --model gamma)"),
            "threshold": (0 < self.threshold < 1, "between 0 and 1"),
            "interval": (self.interval is None or 0 < self.interval < 1, "between 0 and 1, such as 0.9"),
            "term_memory": (self.term_memory >= 1, "of 1 or more"),
            "penalty": (self.penalty is None or 0 <= self.penalty < math.inf, "of 0 or more"),
            "l1_ratio": (self.l1_ratio is None or 0 <= self.l1_ratio <= 1, "from 0 to 1"),
            "step_size": (self.step_size is None or 0 < self.step_size < math.inf, "above 0"),
            "step_decay": (0 <= self.step_decay <= 1, "from 0 to 1"),
            "mini_batch": (self.mini_batch >= 1, "of 1 or more"),
            "momentum": (0 <= self.momentum < 1, "from 0 to below 1"),
            "forgetting": (0.5 <= self.forgetting <= 1, "from 0.5 to 1, such as 0.999"),
            "seed": (0 <= self.seed < 2**63, "of 0 or more"),
            "bandwidth": (1e-100 < self.bandwidth < 1e100, "above 0"),
            "neighbours": (1 <= self.neighbours <= MAX_NEIGHBOURS, f"from 1 to {MAX_NEIGHBOURS}"),
        }
        for name, (valid, expected) in ranges.items():
            if not valid:
                raise UsageError(f"{flag(name)} is {getattr(self, name)}; give a number {expected}")

    def _check_combinations(self) -> None:
        model, optimizer, loss, second_order = self.model, self.optimizer, self.loss_name, self.learner == "newton"
        if loss not in _LOSSES[model]:
            known = ", ".join(_LOSSES[model])
            raise UsageError(f"--loss {quoted(loss)} does not go with --model {model}, whose losses are: {known}")
        if model in ("ridge", "lasso") and self.l1_ratio not in (None, _L1_RATIOS[model]):
            raise UsageError(f"--l1-ratio {self.l1_ratio} does not go with --model {model}; use --model elastic-net")
        if optimizer == "rls" and loss != "squared":
            raise UsageError(f"--optimizer rls needs the squared loss, not the {loss} loss; try --optimizer newton")
        if second_order and loss not in ("squared", "log", "poisson", "gamma", "tweedie"):
            raise UsageError(f"--optimizer {optimizer} needs a loss with curvature, and --loss {loss} has none")
        if second_order and any(self.penalties):
            raise UsageError(f"--optimizer {optimizer} takes no --penalty; choose another optimizer, or none")
        stepped = optimizer != "auto" and not second_order
        needs_steps = "an --optimizer that has a step size, such as sgd"
        applies = {
            "quantile": (loss == "quantile", "--loss quantile"),
            "huber_delta": (loss == "huber", "--loss huber"),
            "epsilon": (loss == "epsilon-insensitive", "--loss epsilon-insensitive"),
            "power": (model == "tweedie", "--model tweedie"),
            "threshold": (model == "logistic", "--model logistic"),
            "balance": (self.task != "regression", "--model logistic or softmax"),
            "trees": (
                model != "local" and loss not in ("hinge", "perceptron"),
                "a model other than local, and a loss other than hinge or perceptron",
            ),
            "interval": (self.task == "regression", "a regression model"),
            "term_memory": (model == "softmax", "--model softmax"),
            "penalty": (model != "local", "a model other than local"),
            "l1_ratio": (self.penalty is not None or model in _L1_RATIOS, "a --penalty"),
            "optimizer": (model != "local", "a model other than local"),
            "horizon": (self.parsed_horizon and self.learner == "experts", "the default learner"),
            "step_size": (stepped, needs_steps),
            "step_decay": (stepped and optimizer != "ftrl", needs_steps + ", other than ftrl"),
            "mini_batch": (stepped, needs_steps),
            "momentum": (optimizer in ("momentum", "nesterov", "adam"), "--optimizer momentum, nesterov or adam"),
            "forgetting": (second_order, "--optimizer rls or newton"),
            "standardise": (optimizer != "auto", "an --optimizer, such as sgd"),
            "init": (model != "local" and optimizer != "ftrl", "a model other than local, and no --optimizer ftrl"),
            "bandwidth": (model == "local", "--model local"),
            "neighbours": (model == "local", "--model local"),
        }
        for field in fields(self):
            fits, needed = applies.get(field.name, (True, ""))
            if not fits and getattr(self, field.name) != field.default:
                raise UsageError(f"{flag(field.name)} has no effect here; it needs {needed}")
