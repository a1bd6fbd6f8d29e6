"""95% intervals and a paired test. The unit is the task: its repeats are not independent evidence."""

import math
from collections.abc import Sequence
from fractions import Fraction

_Z = 1.959964


def accuracy_interval(shares: Sequence[float], repeats: int) -> tuple[float, float]:
    """Wilson's interval, for each task's share of correct repeats.

    The sample size is the effective one: the number of tasks if repeats always agree, and at most all attempts.
    """
    if not shares:
        return 0, 1
    tasks = len(shares)
    mean = sum(shares) / tasks
    spread = sum((share - mean) ** 2 for share in shares) / tasks
    # One imagined task whose repeats all agree keeps a few similar tasks from passing for many.
    agreement = (tasks * spread / (mean * (1 - mean)) + 1) / (tasks + 1) if 0 < mean < 1 else 1
    size = tasks / max(agreement, 1 / repeats)
    pull = _Z**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = _Z * math.sqrt(mean * (1 - mean) / size + pull / (4 * size)) / (1 + pull)
    return 0 if mean == 0 else centre - half, 1 if mean == 1 else centre + half


def difference_interval(differences: Sequence[Fraction]) -> tuple[float, float]:
    """Agresti and Min's interval for paired proportions: two imagined tasks keep it from collapsing."""
    size = len(differences) + 2
    mean = float(sum(differences)) / size
    square = (float(sum(difference**2 for difference in differences)) + 1) / size
    half = _Z * math.sqrt((square - mean**2) / size)
    return max(mean - half, -1), min(mean + half, 1)


def sign_flip_p(differences: Sequence[Fraction]) -> float:
    """The exact two-sided chance of a sum this far from 0 if each sign were a coin toss.

    With one repeat, this is McNemar's exact test.
    """
    import numpy as np

    scale = math.lcm(*(difference.denominator for difference in differences))
    steps = [int(difference * scale) for difference in differences if difference]
    chances = np.ones(1)  # Of each sum of the steps that came out positive.
    for step in map(abs, steps):
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    smaller = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0))
    return min(2 * float(chances[: smaller + 1].sum()), 1)
