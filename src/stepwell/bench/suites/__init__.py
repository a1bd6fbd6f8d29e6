"""The benchmarks: where their tasks come from, and how an answer is judged."""

from pathlib import Path

from stepwell import ConfigError
from stepwell.bench.suites.custom import Custom
from stepwell.bench.suites.dabench import DABench
from stepwell.bench.suites.gsm8k import GSM8K
from stepwell.bench.suites.humaneval import HumanEval
from stepwell.bench.suites.longctx import LongContext
from stepwell.bench.suites.scorers import Scorer
from stepwell.bench.suites.suite import Suite

NAMES = ("dabench", "gsm8k", "humaneval", "longctx", "jsonl")
_TAKEN_BY = {"size": "longctx", "scorer": "jsonl"}


def open_suite(
    name: str, path: Path | None, *, seed: int | None, count: int | None, size: int | None, scorer: str | Scorer | None
) -> Suite:
    if name not in NAMES:
        raise ConfigError(f"There is no suite {name!r}. Name one of {', '.join(NAMES)}, or a .jsonl file of your own.")
    for option, value in {"size": size, "scorer": scorer}.items():
        if value is not None and name != _TAKEN_BY[option]:
            raise ConfigError(f"Only the suite {_TAKEN_BY[option]} takes a {option}; leave it out for {name}.")
    match name:
        case "dabench":
            return DABench(path)
        case "gsm8k":
            return GSM8K(path)
        case "humaneval":
            return HumanEval(path)
        case "longctx":
            return LongContext(seed or 0, count, size)
    if path is None:
        raise ConfigError("The suite jsonl needs a path: that of your file of tasks.")
    return Custom(path, scorer)
