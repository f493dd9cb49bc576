"""The rows of the speed table."""

from typing import NamedTuple

from benchmarks.events import Stream

OUT = "{scratch}/out"
STATE = "{scratch}/state"


class Case(NamedTuple):
    name: str
    stream: Stream
    peer: str
    """`vw`, `one-core-vw` or `river` and then its options or model, or `scikit-learn` and a model; or empty."""
    target: float | None
    """The least ratio aimed at."""
    options: str = ""
    format: str = "csv"
    command: str = "run"
    piped: bool = False
    """Whether both sides read the file through a pipe."""
    in_bucket: bool = False
    """Whether streamreg reads it from an S3 server on the same cores. The peer still reads a local file."""


_5M, _2M, _1M = Stream(5_000_000), Stream(2_000_000), Stream(1_000_000)
_POSITIVE = _2M._replace(positive=True)
_LOGISTIC = "vw --loss_function logistic --link logistic"
_SHAPING = "--where x1>-2 --derive a=ln(abs(x2)+1) --derive b=x3*x4 --derive c=greatest(x5,0)"
"""The aim is 70% of the rate of `CSV, 20 numbers`."""


def _softmax(classes: int, rows: int, target: float | None = None) -> Case:
    peer = f"vw --oaa {classes} --probabilities --loss_function logistic"
    return Case(f"softmax, {classes} classes", Stream(rows, 16, classes=classes), peer, target, "--model softmax")


HEADLINE = [
    Case("CSV, 20 numbers", _5M, "vw", 3),
    Case("CSV, 10 numbers and 15 strings", Stream(5_000_000, 10, 15), "vw", 3),
    Case("Parquet", _5M, "vw", 3, format="parquet"),
    Case("JSON Lines", _5M, "vw --json", 3, format="jsonl"),
    Case(
        "JSON, nested, keys optional and reordered",
        Stream(2_000_000, 15, 5, loose=True),
        "vw --json",
        2,
        format="jsonl",
    ),
    _softmax(26, 5_000_000, 2),
    Case("with --predictions", _5M, f"vw -p {OUT}", 2, f"--predictions {OUT}"),
    Case("Vowpal Wabbit's format", _5M, "vw", 2, format="vw"),
    Case("CSV, 20 numbers", _5M, "river linear", 25),
]
_CLICKS = Stream(5_000_000, 0, classes=2, ids=20)
_HASHED = f"{_LOGISTIC} -b 22"
_PAIRS = ("ab", "cd", "ef", "gh", "aj", "bl", "cn", "dp")
_CROSSED = "--model logistic " + " ".join(f"--cross {a}:{b}" for a, b in _PAIRS)
_HASHED_CROSSED = " ".join([_HASHED, *(f"-q {pair}" for pair in _PAIRS)])
CLICKS = [
    Case("20 ids", _CLICKS, f"one-core-{_HASHED}", 6.5, "--model logistic"),
    Case("20 ids", _CLICKS, _HASHED, 2, "--model logistic"),
    Case("20 ids, 8 crosses", _CLICKS, f"one-core-{_HASHED_CROSSED}", 5, _CROSSED),
    Case("20 ids, 8 crosses", _CLICKS, _HASHED_CROSSED, 2, _CROSSED),
    Case("20 ids, JSON Lines", _CLICKS, f"{_HASHED} --json", 2, "--model logistic", format="jsonl"),
    Case("20 ids, Vowpal Wabbit's format", _CLICKS, _HASHED, 2, "--model logistic", format="vw"),
    Case("20 ids, Vowpal Wabbit's format, 8 crosses", _CLICKS, _HASHED_CROSSED, None, _CROSSED, format="vw"),
]
INPUTS = [
    Case("stdin", _2M, "vw", 2, piped=True),
    Case("s3://", _2M, "vw", None, in_bucket=True),
    Case("gzip", _2M, "vw", 2, format="csv.gz"),
    Case("zstd", _2M, "vw", 2, format="csv.zst"),
    Case("LIBSVM", _2M, "vw", 2, format="libsvm"),
    Case("ARFF", _2M, "vw", None, format="arff"),
    Case("17-digit numbers", _2M._replace(decimals=17), "vw", None),
    Case("5 columns", Stream(5_000_000, 5), "vw", None),
    Case("200 columns", Stream(500_000, 200), "vw", 2),
    Case("2,000 columns", Stream(50_000, 2000), "vw", 2),
    Case("2,000 columns", Stream(50_000, 2000), "river linear", 10),
    Case("10 numbers and 15 strings", Stream(5_000_000, 10, 15), "river strings", 10),
    Case("text, 20 words", Stream(1_000_000, 0, classes=2, words=20), "river text", 10, "--model logistic --text text"),
    Case("1% bad rows", _5M._replace(bad=0.01), "river linear", 10, f"--dead-letter {OUT}"),
    Case("10,000 events", Stream(10_000), "river linear", None),
    Case("100 events", Stream(100), "river linear", None),
]
MODELS = [
    Case("logistic", _5M._replace(classes=2), _LOGISTIC, None, "--model logistic"),
    _softmax(3, 2_000_000),
    _softmax(200, 300_000),
    *(Case(model, _2M, f"river {model}", 10, f"--model {model}") for model in ("ridge", "lasso")),
    Case("elastic-net", _2M, "river lasso", 10, "--model elastic-net"),
    *(Case(model, _POSITIVE, "river poisson", 10, f"--model {model}") for model in ("poisson", "gamma", "tweedie")),
    Case("log-linear", _POSITIVE, "river linear", 10, "--model log-linear"),
    Case("local", Stream(500_000, 5), "river local", 10, "--model local"),
    *(Case(f"{loss} loss", _2M, f"river {loss}", 10, f"--loss {loss}") for loss in ("huber", "quantile")),
    *(
        Case(f"--optimizer {name}", _2M, f"river {name}", 10, f"--optimizer {name} --step-size 0.001")
        for name in ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "ftrl", "averaged")
    ),
    Case("--optimizer rls", _2M, "river rls", 10, "--optimizer rls"),
]
FEATURES = [
    Case("late labels, 1M held", _5M._replace(label_delay=1_000_000), "river linear", 10, "--id id --hold-events 2e6"),
    Case("100,000 keys", _5M._replace(keys=100_000), "river linear", 20, "--by key"),
    Case("100,000 keys, five lags", _5M._replace(keys=100_000), "", None, "--by key --lag y:1,y:2,y:3,y:7,y:14"),
    Case("a filter and three derived columns", _5M, "", None, _SHAPING),
    Case("--label-delay 1000", _2M, "", None, "--label-delay 1000"),
    Case("--unique of four columns", _2M, "", None, "--unique x0,x1,x2,x3"),
    Case("--offset", _2M, "", None, "--offset x0"),
    Case("--rolling, three means", _2M, "", None, "--rolling y:10,y:100,x0:10"),
    Case("--expand", _1M, "river expand", 10, "--expand"),
    Case("--trees", _5M, "river forest", 200, "--trees"),
    Case("--trees, logistic", _1M._replace(classes=2), "river forest-classifier", None, "--trees --model logistic"),
    Case("two challengers", _2M, "", None, "--challenger a:optimizer=adam --challenger b:model=lasso"),
    Case("two --segment columns and a --baseline", Stream(5_000_000, 10, 15), "vw", 3, "--segment s0,s1 --baseline x0"),
    Case("evaluate", _5M, "vw -t", None, command="evaluate"),
    Case("--interval", _5M, "", None, "--interval 0.9"),
    Case("--interval and --anomalies", _5M, "", None, f"--interval 0.9 --anomalies {OUT}"),
    Case("--deviation, with --predictions", _1M, "", None, f"--deviation --predictions {OUT}"),
    Case("--drift", _5M, "", None, "--drift"),
    Case("predict", _5M, f"vw -t -p {OUT}", None, f"--predictions {OUT}", command="predict"),
    Case("fit, linear", _1M, "scikit-learn linear", 2, command="fit"),
    Case("fit, logistic", _1M._replace(classes=2), "scikit-learn logistic", 2, "--model logistic", command="fit"),
    *(
        Case(f"fit, {name}", stream, f"scikit-learn {peer}", None, options, command="fit")
        for name, stream, peer, options in (
            ("200 columns", Stream(100_000, 200), "linear", ""),
            ("15 strings", Stream(300_000, 10, 15), "linear", ""),
            ("26 classes", Stream(200_000, 16, classes=26), "logistic", "--model softmax"),
            ("lasso", _1M, "lasso", "--model lasso --penalty 0.01"),
            ("poisson", _1M._replace(positive=True), "poisson", "--model poisson"),
        )
    ),
    Case("100,000 keys, with a checkpoint", _5M._replace(keys=100_000), "", None, f"--by key --checkpoint {STATE}"),
]
GROUPS = {"headline": HEADLINE, "clicks": CLICKS, "inputs": INPUTS, "models": MODELS, "features": FEATURES}
