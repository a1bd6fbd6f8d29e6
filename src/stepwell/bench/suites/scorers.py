"""Ways to compare an answer with the expected one."""

import importlib
import json
import math
import re
import runpy
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from stepwell import ConfigError

Scorer = Callable[[Any, Any], Any]
_NUMBER = re.compile(r"(?<![\w.])-?\$?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+)(?:[eE][-+]?\d+)?")


def as_number(value: Any) -> int | float:
    """A number, or the only one in a text or after its `####`. Raises `ValueError` rather than guess."""
    if isinstance(value, str):
        found = [text.replace(",", "").replace("$", "") for text in _NUMBER.findall(value.rpartition("####")[2])]
        if len(found) == 1:
            value = int(found[0]) if found[0].lstrip("-").isdigit() else float(found[0])
    elif type(value).__name__ in ("Decimal", "Fraction"):
        value = float(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise ValueError("this is not one number")


Number = Annotated[Any, AfterValidator(as_number), WithJsonSchema({"type": "number"})]


def number(answer: Any, expected: Any) -> bool:
    try:
        return abs(as_number(answer) - as_number(expected)) < 1e-6
    except (ValueError, OverflowError):
        return False


def match(answer: Any, expected: Any) -> bool:
    """Equal, but for case, spacing and the rounding of floats, at any depth."""
    if isinstance(expected, dict | list) and isinstance(answer, str):
        try:
            answer = json.loads(answer)
        except (ValueError, RecursionError):
            return False
    if isinstance(expected, dict):
        same_keys = isinstance(answer, dict) and answer.keys() == expected.keys()
        return same_keys and all(match(answer[key], item) for key, item in expected.items())
    if isinstance(expected, list):
        return isinstance(answer, list) and len(answer) == len(expected) and all(map(match, answer, expected))
    numeric = all(_NUMBER.fullmatch(str(value).strip()) for value in (answer, expected))
    if numeric and not (isinstance(answer, str) and isinstance(expected, str)):
        return number(answer, expected)
    return _folded(answer) == _folded(expected)


def exact(answer: Any, expected: Any) -> bool:
    return bool(answer == expected) and isinstance(answer, bool) == isinstance(expected, bool)


def contains(answer: Any, expected: Any) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(_folded(expected))}(?!\w)", _folded(answer)))


def _folded(value: Any) -> str:
    return " ".join(str(value).casefold().split())


BUILT_IN: dict[str, Scorer] = {"match": match, "exact": exact, "number": number, "contains": contains}


def name_of(scorer: str | Scorer | None) -> str | None:
    if scorer is None or isinstance(scorer, str):
        return scorer
    return f"{scorer.__module__}:{getattr(scorer, '__qualname__', type(scorer).__name__)}"


def resolve(scorer: str | Scorer) -> Scorer:
    """A function, a built-in's name, `module:function` or `file.py:function`."""
    if callable(scorer):
        return scorer
    if scorer in BUILT_IN:
        return BUILT_IN[scorer]
    home, _, name = scorer.rpartition(":")
    if not home:
        raise ConfigError(f"There is no scorer {scorer!r}. Use {', '.join(BUILT_IN)}, or FILE.py:FUNCTION.")
    try:
        names = runpy.run_path(home) if home.endswith(".py") else vars(importlib.import_module(home))
    except Exception as error:
        raise ConfigError(f"Cannot load the scorer {scorer}: {type(error).__name__}: {error}") from error
    if not callable(names.get(name)):
        raise ConfigError(f"{home} has no function {name!r}; a scorer takes (answer, expected).")
    found: Scorer = names[name]
    return found
